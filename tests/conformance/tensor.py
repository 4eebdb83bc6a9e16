"""The tensors of a case, held by numpy so that cases can be drawn without PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness import array, from_bfloat16, strided, to_bfloat16


class Named(StrEnum):
    """A value that has the same name on the wire and in `torch`."""


class DType(Named):
    bool = auto()
    uint8 = auto()
    int8 = auto()
    int16 = auto()
    int32 = auto()
    int64 = auto()
    float16 = auto()
    bfloat16 = auto()
    float32 = auto()
    float64 = auto()


class Format(Named):
    strided = auto()
    contiguous_format = auto()
    preserve_format = auto()
    channels_last = auto()


HALVES = (DType.float16, DType.bfloat16)


def is_float(dtype: DType) -> bool:
    return "float" in dtype


def rounded(values: ArrayLike, dtype: DType) -> NDArray[Any]:
    """A fresh array. float32 stands in for bfloat16."""
    with np.errstate(all="ignore"):
        if dtype == DType.bfloat16:
            return from_bfloat16(to_bfloat16(values))
        return np.asarray(values).astype(dtype.value)


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    """`order` lists the dimensions, outermost first."""
    strides, extent = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = extent
        extent *= max(shape[axis], 1)
    return strides


@dataclass(eq=False)
class Tensor:
    dtype: DType
    storage: NDArray[Any]
    shape: list[int]
    strides: list[int]
    offset: int = 0

    @classmethod
    def of(cls, values: ArrayLike, dtype: DType) -> Self:
        """A contiguous tensor."""
        shape = list(np.shape(values))
        strides = dense_strides(shape, range(len(shape)))
        return cls(dtype, rounded(values, dtype).ravel(), shape, strides)

    @classmethod
    def from_wire(cls, inline: dict[str, Any]) -> Self:
        return cls.of(array(inline), DType(inline["dtype"]))

    def to_wire(self) -> dict[str, Any]:
        return strided(self.storage, self.shape, self.strides, self.offset, self.dtype.value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> NDArray[Any]:
        """A view of the elements."""
        if not self.size:
            return np.empty(self.shape, self.storage.dtype)
        step = self.storage.itemsize
        strides = [step * stride for stride in self.strides]
        return np.ndarray(self.shape, self.storage.dtype, self.storage, step * self.offset, strides)

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Self:
        return replace(self, shape=list(shape), strides=list(strides), offset=offset)

    def movedim(self, source: int, destination: int) -> Self:
        order = list(range(self.ndim))
        order.insert(destination % self.ndim, order.pop(source))
        shape, strides = ([of[axis] for axis in order] for of in (self.shape, self.strides))
        return self.view(shape, strides, self.offset)

    def select(self, dim: int, index: int) -> Self:
        shape, strides = (of[:dim] + of[dim + 1 :] for of in (self.shape, self.strides))
        return self.view(shape, strides, self.offset + index * self.strides[dim])

    def contiguous(self) -> Self:
        return self.of(self.values, self.dtype)

    def holding(self, values: ArrayLike, dtype: DType | None = None) -> Self:
        """A tensor with no gaps or repeats, whose dimensions lie in the same order in memory."""
        order = list(range(self.ndim))
        if 0 not in self.strides:
            order.sort(key=lambda axis: -self.strides[axis])
        dense = self.of(np.asarray(values).transpose(order), dtype or self.dtype)
        return dense.view(self.shape, dense_strides(self.shape, order))

    def clone(self, dtype: DType | None = None) -> Self:
        return self.holding(self.values, dtype)

    def __str__(self) -> str:
        text = f"{self.dtype}{self.shape}"
        if not self.values.flags.c_contiguous:
            text += f" strides {self.strides}"
        return text + (f" {self.values.tolist()}" if 0 < self.size <= 6 else "")
