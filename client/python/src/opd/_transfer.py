"""Moves elements to and from handles. Large tensors go in ranges, a few at a time, so that no
second whole copy is ever made. The ranges pass through the slots of a shared buffer, or through
the socket when no buffer can be had."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from . import _scope
from ._arrays import STORED, Array, Elements
from ._connection import Connection
from ._reply import Reply
from ._segments import BUFFER_BYTES, Segment, Segments
from ._steps import Steps
from ._wire import Fields

PIECE_BYTES = 1 << 18
_WINDOW = 4
_SLOT_BYTES = BUFFER_BYTES // _WINDOW

_Request = tuple[Fields, Callable[[Fields], object] | None]  # and what to do with its result
_Plan = Callable[[Elements, Segment | None, int], Iterator[_Request]]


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


def _slot(buffer: Segment, turn: int, dtype: str, count: int) -> tuple[Array, Fields]:
    """A slot comes round again only once the window has moved past its last request."""
    offset = turn % _WINDOW * _SLOT_BYTES
    slot = buffer.array(dtype, (count,), offset)
    place = {"segment": buffer.id, "offset": offset // slot.itemsize}
    return slot, place | {"dtype": dtype, "shape": (count,)}


def _writes(elements: Elements, buffer: Segment | None, size: int) -> Iterator[_Request]:
    start = 0
    for turn, piece in enumerate(_pieces(elements.array, size)):
        if buffer is None:
            yield {"start": start, "data": _bytes_of(elements.dtype, piece)}, None
        else:
            slot, place = _slot(buffer, turn, elements.dtype, piece.size)
            np.copyto(slot.reshape(piece.shape), piece)
            yield {"start": start, "from": place}, None
        start += piece.size


def _reads(elements: Elements, buffer: Segment | None, size: int) -> Iterator[_Request]:
    def request(turn: int, start: int, piece: Array) -> _Request:
        fields = {"start": start, "count": piece.size}
        if buffer is None:
            return fields, lambda got: np.copyto(piece, np.frombuffer(got["data"], piece.dtype))
        slot, place = _slot(buffer, turn, elements.dtype, piece.size)
        return fields | {"into": place}, lambda _: np.copyto(piece, slot)

    flat = elements.array.reshape(-1)
    step = size // flat.itemsize
    for turn, start in enumerate(range(0, flat.size, step)):
        yield request(turn, start, flat[start : start + step])


class Transfers:
    def __init__(self, connection: Connection, segments: Segments, piece_bytes: int) -> None:
        self._connection = connection
        self._segments = segments
        self._piece_bytes = piece_bytes

    def place_of(self, elements: Elements) -> Fields | None:
        """Where the daemon can take them from in one request, if anywhere."""
        return self._segments.describe(elements) if elements.array.flags.c_contiguous else None

    def write(self, handle: int, elements: Elements) -> Steps[None]:
        if place := self.place_of(elements):
            yield from self._pipeline("write", handle, [({"from": place}, None)])
        else:
            yield from self._move("write", handle, elements, _writes)

    def read(self, handle: int, into: Elements) -> Steps[None]:
        """`into` is contiguous, and has the tensor's shape and stored dtype."""
        return self._move("get", handle, into, _reads)

    def _move(self, method: str, handle: int, elements: Elements, plan: _Plan) -> Steps[None]:
        large = elements.array.nbytes > self._piece_bytes
        buffer = (yield from self._segments.borrow()) if large else None
        if buffer is None:
            yield from self._pipeline(method, handle, plan(elements, None, self._piece_bytes))
            return
        try:
            yield from self._pipeline(method, handle, plan(elements, buffer, _SLOT_BYTES))
        except BaseException:
            self._segments.discard(buffer)  # see Note [Reuse]
            raise
        self._segments.give_back(buffer)

    def _pipeline(self, method: str, handle: int, requests: Iterable[_Request]) -> Steps[None]:
        scope = _scope.current(self._connection)
        window: deque[tuple[Reply, Callable[[Fields], object] | None]] = deque()

        def drain(down_to: int) -> Steps[None]:
            while len(window) > down_to:
                reply, take = window.popleft()
                yield reply
                result = reply.result()
                if take:
                    take(result)

        for fields, take in requests:
            fields["id"] = handle
            window.append((scope.send(self._connection, method, fields), take))
            yield from drain(_WINDOW - 1)
        yield from drain(0)
