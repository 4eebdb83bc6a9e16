"""What other libraries get of a tensor, through NumPy's protocols and DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _arrays, _tensor
from ._arrays import Array

_NEEDS_A_COPY = "the tensor is in the daemon, so it cannot be read without a copy"

# What NumPy calls for `array + tensor` and the like.
_UFUNC_OPERATORS = {
    np.add: "aten::add",
    np.subtract: "aten::sub",
    np.multiply: "aten::mul",
    np.true_divide: "aten::div",
    np.floor_divide: "aten::floor_divide",
    np.remainder: "aten::remainder",
    np.power: "aten::pow",
    np.matmul: "aten::matmul",
    np.bitwise_and: "aten::bitwise_and",
    np.bitwise_or: "aten::bitwise_or",
    np.bitwise_xor: "aten::bitwise_xor",
    np.equal: "aten::eq",
    np.not_equal: "aten::ne",
    np.less: "aten::lt",
    np.less_equal: "aten::le",
    np.greater: "aten::gt",
    np.greater_equal: "aten::ge",
}


def to_array(tensor: _tensor.Tensor, dtype: Any, copy: bool | None) -> Array:
    if copy is False:
        raise ValueError(_NEEDS_A_COPY)
    elements = tensor._session.run(tensor._session.share(tensor))
    converts = dtype is not None and np.dtype(dtype).name != tensor._dtype
    array = elements.numbers().astype(dtype) if converts else elements.typed()
    if copy:
        return array.copy() if tensor._is_written() else array
    # np.asarray means the elements themselves, so a write to a mere copy must not pass.
    array.flags.writeable = converts or tensor._is_written()
    return array


def to_dlpack(tensor: _tensor.Tensor, copy: bool | None, options: Any) -> Any:
    if copy is False:
        raise BufferError(_NEEDS_A_COPY)
    elements = tensor._read() if copy else tensor._session.run(tensor._session.share(tensor))
    return _arrays.to_dlpack(elements, options)


def apply_ufunc(
    tensor: _tensor.Tensor, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any
) -> Any:
    """Python's operators run in the daemon, and the rest in NumPy."""
    if method == "__call__" and not options and ufunc in _UFUNC_OPERATORS:
        return tensor._session.run(tensor._session.call(_UFUNC_OPERATORS[ufunc], inputs, {}))
    if method == "at" and isinstance(inputs[0], _tensor.Tensor):
        return NotImplemented
    return apply(getattr(ufunc, method), inputs, options)


def apply(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*_fetched(args), **{k: _fetched(value) for k, value in kwargs.items()})


def _fetched(value: Any) -> Any:
    """With arrays for tensors."""
    if type(value) in (list, tuple):
        return type(value)(_fetched(item) for item in value)
    return np.asarray(value) if isinstance(value, _tensor.Tensor) else value
