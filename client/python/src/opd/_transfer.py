"""Moves elements to and from handles. Large tensors go in ranges, a few at a time, so that no
second whole copy is ever made."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from . import _scope
from ._arrays import STORED, Array, Elements
from ._connection import Connection, Fields, Reply
from ._steps import Steps

PIECE_BYTES = 1 << 18
_WINDOW = 4


def inline(elements: Elements, device: str) -> Fields:
    fields = {"dtype": elements.dtype, "shape": elements.array.shape, "device": device}
    if device != "meta":
        fields["data"] = _bytes_of(elements.dtype, elements.array)
    return fields


def _bytes_of(dtype: str, array: Array) -> bytes:
    return array.astype(STORED[dtype], copy=False).tobytes()


def _pieces(array: Array, size: int) -> Iterator[Array]:
    """Views of at most `size` bytes, which follow each other in row-major order."""
    if array.nbytes <= size:
        yield array
    elif rows := size // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in array:
            yield from _pieces(row, size)


def _pipeline(
    connection: Connection,
    method: str,
    requests: Iterable[Fields],
    take: Callable[[Fields, Any], object] = lambda *_: None,
) -> Steps[None]:
    scope = _scope.current(connection)
    window: deque[tuple[Fields, Reply]] = deque()

    def drain(down_to: int) -> Steps[None]:
        while len(window) > down_to:
            fields, reply = window.popleft()
            yield reply
            take(fields, reply.result())

    for fields in requests:
        window.append((fields, scope.send(connection, method, fields)))
        yield from drain(_WINDOW - 1)
    yield from drain(0)


def write(connection: Connection, handle: int, elements: Elements, size: int) -> Steps[None]:
    def requests() -> Iterator[Fields]:
        start = 0
        for piece in _pieces(elements.array, size):
            yield {"id": handle, "start": start, "data": _bytes_of(elements.dtype, piece)}
            start += piece.size

    return _pipeline(connection, "write", requests())


def read(connection: Connection, handle: int, into: Array, size: int) -> Steps[None]:
    """`into` is contiguous, and has the tensor's shape and stored dtype."""
    flat = into.reshape(-1)
    step = size // flat.itemsize

    def take(asked: Fields, got: Fields) -> None:
        flat[asked["start"] :][: asked["count"]] = np.frombuffer(got["data"], flat.dtype)

    requests = (
        {"id": handle, "start": start, "count": min(step, flat.size - start)}
        for start in range(0, flat.size, step)
    )
    return _pipeline(connection, "get", requests, take)
