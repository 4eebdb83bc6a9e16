"""Subscripts, by NumPy's rules. Integers, slices, None and Ellipsis make a view. Masks and lists
of indices then go to aten::index or aten::index_put_, so no element leaves the daemon."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import elements_of
from ._errors import InvalidArgument

if TYPE_CHECKING:
    from ._tensor import Tensor


def get(tensor: Tensor, index: Any) -> Tensor:
    view, indices = _narrow(tensor, index)
    if not indices:
        return view._call("alias") if view is tensor else view
    return _call_with_indices(view, "index.Tensor", indices)


def put(tensor: Tensor, index: Any, value: Any) -> None:
    view, indices = _narrow(tensor, index)
    if isinstance(value, list | tuple):
        value = np.asarray(value)  # as a list, its floats would be rounded to float32
    if not indices:
        while getattr(value, "ndim", 0) > view.ndim and len(value) == 1:
            value = value[0, ...]  # assignment drops leading dimensions of 1, as copy_ does not
        view._call("copy_", value)
    elif isinstance(value, type(tensor)):
        _call_with_indices(view, "index_put_", indices, value.to(view._dtype, view.device))
    else:
        session = tensor._session
        held = session.run(session.put(elements_of(value, view._dtype), view.device))
        _call_with_indices(view, "index_put_", indices, held)


def _call_with_indices(view: Tensor, op: str, indices: list[Any], *values: Tensor) -> Tensor:
    try:
        return view._call(op, indices, *values)
    except InvalidArgument as error:
        if "argument 'indices'" not in str(error):
            raise
        raise IndexError(str(error)) from None


def _part(tensor: Tensor, part: Any) -> Any:
    """An int, a slice, None, Ellipsis, or an array or a Tensor of bool or int64."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    # Under vmap a single index has no one value, so it can't be read to make a view.
    if isinstance(part, type(tensor)) and (part.ndim or part._level) and "float" not in part._dtype:
        return part if part._dtype == "bool" else part.to("int64")
    array = np.asarray(part)
    if array.dtype.kind in "iu" and not array.ndim:
        return operator.index(array)
    if array.dtype.kind not in "iub" and array.size:
        raise IndexError(f"expected integers, slices, None, ... or a mask as index, got {part!r}")
    return array if array.dtype == bool else array.astype(np.int64)


def _dimensions(part: Any) -> int:
    """How many of the tensor's a part stands for."""
    if part is None or part is ...:
        return 0
    return int(part.ndim) if getattr(part, "dtype", None) == np.bool_ else 1


def _narrow(tensor: Tensor, index: Any) -> tuple[Tensor, list[Any]]:
    """The view that the basic parts give, and the `indices` into it if there are other parts."""
    parts = [_part(tensor, part) for part in (index if isinstance(index, tuple) else (index,))]
    skipped = tensor.ndim - sum(map(_dimensions, parts))
    if skipped < 0:
        raise IndexError(f"too many indices for a tensor of shape {tensor.shape}")
    if sum(part is ... for part in parts) > 1:
        raise IndexError("an index can have only one ellipsis")
    advanced = any(hasattr(part, "ndim") for part in parts)
    view, dim = tensor, 0
    indices: list[Any] = []
    for part in parts:
        if part is ...:
            indices += [None] * skipped
            dim += skipped
        elif part is None or isinstance(part, slice):
            view = view._call("unsqueeze", dim) if part is None else _slice(view, dim, part)
            indices.append(None)
            dim += 1
        elif not isinstance(part, int):
            if not _dimensions(part):  # True or False, which adds a dimension
                view, part = view._call("unsqueeze", dim), part[None]
            indices.append(part)
            dim += _dimensions(part)
        elif not -view.shape[dim] <= part < view.shape[dim]:
            raise IndexError(f"index {part} is outside a dimension of length {view.shape[dim]}")
        elif advanced:  # then an integer has a say in where their dimensions go
            indices.append(np.array(part, np.int64))
            dim += 1
        else:
            view = view._call("select.int", dim, part)
    return view, indices if advanced else []


def _slice(view: Tensor, dim: int, part: slice) -> Tensor:
    start, end, step = part.indices(view.shape[dim])
    if step < 0:
        raise IndexError("a slice's step must be positive, since strides are")
    if (start, end, step) == (0, view.shape[dim], 1):
        return view
    return view._call("slice.Tensor", dim, start, end, step)
