"""Between numpy arrays and inline tensors. numpy has no bfloat16, so float32 stands in for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

DTYPES = (
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
)


def to_bfloat16(values: ArrayLike) -> NDArray[np.uint16]:
    """The bits of the nearest bfloat16 numbers, ties to even."""
    wide = np.asarray(values, np.float32)
    bits = wide.view(np.uint32).astype(np.int64)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(wide), 0x7FC0, rounded).astype(np.uint16)


def from_bfloat16(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def tensor(values: ArrayLike, dtype: str | None = None, **fields: Any) -> dict[str, Any]:
    """An inline tensor. `dtype` defaults to an array's own, and to float32 for anything else."""
    dtype = dtype or (values.dtype.name if isinstance(values, np.ndarray) else "float32")
    elements = to_bfloat16(values) if dtype == "bfloat16" else np.asarray(values, dtype)
    return {"dtype": dtype, "shape": list(elements.shape), "data": elements.tobytes(), **fields}


def strided(
    storage: ArrayLike,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int = 0,
    dtype: str | None = None,
) -> dict[str, Any]:
    """An inline view of `storage`. Strides and offset count elements."""
    return tensor(storage, dtype, shape=list(shape), strides=list(strides), offset=offset)


def array(inline: dict[str, Any]) -> NDArray[Any]:
    """The elements of a contiguous inline tensor, as the daemon sends them."""
    if inline["dtype"] == "bfloat16":
        return from_bfloat16(np.frombuffer(inline["data"], np.uint16)).reshape(inline["shape"])
    return np.frombuffer(inline["data"], inline["dtype"]).reshape(inline["shape"])
