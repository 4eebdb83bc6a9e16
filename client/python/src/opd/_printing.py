"""A tensor as text, by NumPy's print options. Of a large one, only the edges are fetched."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from . import _scope
from ._arrays import STORED, Array, Elements
from ._errors import Error
from ._steps import Steps

if TYPE_CHECKING:
    from ._tensor import Tensor

_PREFIX = "tensor("


def show(tensor: Tensor) -> str:
    """Never fails, and never goes through the dispatcher, so a layer may print its arguments."""
    options = np.get_printoptions()
    notes = [f"dtype={tensor._dtype}"]
    if tensor.device != "cpu":
        notes.append(f"device={tensor.device!r}")
    if tensor._level:
        notes.append(f"level={tensor._level}")
    whole = False
    try:
        count = tensor.numel()
        if tensor.device == "meta" or tensor._level:
            text = "..."
        elif count > options["threshold"]:
            edges = tensor._session.run(_edges(tensor, options["edgeitems"]))
            text = np.array2string(edges, separator=", ", prefix=_PREFIX, threshold=0)
        else:
            text = np.array2string(tensor._read().numbers(), separator=", ", prefix=_PREFIX)
            whole = count > 0
    except Error as error:
        text = f"<{error}>"
    if not whole:
        notes.insert(0, f"shape={tensor._shape}")
    return f"{_PREFIX}{text}, {', '.join(notes)})"


def _edges(tensor: Tensor, edge: int) -> Steps[Array]:
    """The tensor with the middle of each long dimension cut down to one element, which NumPy's
    summary leaves out. So it prints as the whole would."""
    session, shape = tensor._session, tensor.shape
    handle = tensor._handle(session)
    if frame := tensor._frame or _scope.current(session.connection).frame:
        yield from frame._push()
    kept = [min(length, 2 * edge + 1) for length in shape]
    array = np.zeros(kept, STORED[tensor._dtype])
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    for row in np.ndindex(*kept[:-1]):
        first = sum(
            (i if i <= edge else shape[dim] - kept[dim] + i) * strides[dim]
            for dim, i in enumerate(row)
        )
        head = min(kept[-1], edge + 1)
        tail = kept[-1] - head
        for at, start, count in (0, first, head), (head, first + shape[-1] - tail, tail):
            got = yield from session.ask("get", id=handle, start=start, count=count)
            array[row][at : at + count] = np.frombuffer(got["data"], array.dtype)
    return Elements(tensor._dtype, array).numbers()
