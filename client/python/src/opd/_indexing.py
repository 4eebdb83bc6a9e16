"""Subscripts. Integers, slices, None and Ellipsis make views in the daemon. The daemon has no
operators for masks and lists of indices, so NumPy applies those to a copy."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Elements, elements_of

if TYPE_CHECKING:
    from ._tensor import Tensor


def get(tensor: Tensor, index: Any) -> Tensor:
    parts = _parts(index)
    if _is_basic(parts):
        return _view(tensor, parts)
    dtype, array = tensor._read()
    session = tensor._session
    return session.run(session.put(Elements(dtype, np.asarray(array[parts])), tensor.device))


def put(tensor: Tensor, index: Any, value: Any) -> None:
    parts = _parts(index)
    if _is_basic(parts):
        if isinstance(value, list | tuple):
            value = np.asarray(value)  # as a list, its floats would be rounded to float32
        view = _view(tensor, parts)
        while getattr(value, "ndim", 0) > view.ndim and len(value) == 1:
            value = value[0, ...]  # assignment drops leading dimensions of 1, as copy_ does not
        view._call("copy_", value)
    else:
        elements = tensor._read()
        elements.array[parts] = elements_of(value, elements.dtype).array
        tensor.write(elements.typed())


def _parts(index: Any) -> tuple[Any, ...]:
    return tuple(_part(part) for part in (index if isinstance(index, tuple) else (index,)))


def _part(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    array = np.asarray(part)
    if array.dtype.kind in "iu" and not array.ndim:
        return operator.index(array)
    if array.dtype.kind not in "iub" and array.size:
        raise IndexError(f"expected integers, slices, None, ... or a mask as index, got {part!r}")
    return array if array.size or array.dtype == bool else array.astype(np.intp)


def _is_basic(parts: tuple[Any, ...]) -> bool:
    return not any(isinstance(part, np.ndarray) for part in parts)


def _view(tensor: Tensor, parts: tuple[Any, ...]) -> Tensor:
    skipped = tensor.ndim - sum(part is not None and part is not ... for part in parts)
    if skipped < 0:
        raise IndexError(f"too many indices for a tensor of shape {tensor.shape}")
    if parts.count(...) > 1:
        raise IndexError("an index can have only one ellipsis")
    view, dim = tensor, 0
    for part in parts:
        if part is ...:
            dim += skipped
        elif part is None:
            view = view._call("unsqueeze", dim)
            dim += 1
        elif isinstance(part, slice):
            start, end, step = part.indices(view.shape[dim])
            if step < 0:
                raise IndexError("a slice's step must be positive, since strides are")
            if (start, end, step) != (0, view.shape[dim], 1):
                view = view._call("slice.Tensor", dim, start, end, step)
            dim += 1
        elif -view.shape[dim] <= part < view.shape[dim]:
            view = view._call("select.int", dim, part)
        else:
            raise IndexError(f"index {part} is outside a dimension of length {view.shape[dim]}")
    return view._call("view", view.shape) if view is tensor else view
