"""Memory that this process shares with the daemon: shared arrays, and buffers for transfers.

Note [Reuse]: no reply says that the daemon has finished with memory. A failed request may still be
at work, and any handle may be a view of a shared array. So an array's place is never given out
again, and a buffer only after a transfer that succeeded whole. Everything else is let go by
detaching its segment, which the daemon keeps mapped for as long as it has a use for it.
"""

import contextlib
import ctypes
import fcntl
import math
import mmap
import os
import sys
import threading
import weakref

import numpy as np

from . import _scope
from ._arrays import STORED, Array, Elements
from ._connection import Connection
from ._errors import FailedPrecondition, InvalidArgument, ResourceExhausted
from ._reply import Reply
from ._steps import Steps
from ._wire import Descriptor, Fields

BUFFER_BYTES = 4 << 20
_MOST_BUFFERS = 8
_MOST_ATTACHING = 8  # the daemon ends a connection that has over 16 descriptors waiting

_ALIGNMENT = 64
_FIRST_POOL_BYTES, _LARGEST_POOL_BYTES = 1 << 20, 1 << 30
_SEGMENTS_PER_DOUBLING = 8

# Some builds of Python have neither os.memfd_create nor these numbers, which are Linux's.
_libc = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK = 1033, 2


class Segment(mmap.mmap):
    """Each array on it keeps it alive, and it is detached once it is collected."""

    id: int
    address: int
    used = 0

    def array(self, dtype: str, shape: tuple[int, ...], offset: int) -> Array:
        return np.frombuffer(self, STORED[dtype], math.prod(shape), offset).reshape(shape)

    def describe(self, elements: Elements) -> Fields | None:
        """The wire form of an array in this segment, unless the protocol has none for its view."""
        dtype, array = elements
        steps = [abs(s) if n < 2 else s for n, s in zip(array.shape, array.strides, strict=True)]
        offset, item = _address(array) - self.address, array.itemsize
        if array.dtype != STORED[dtype] or any(n < 0 or n % item for n in (offset, *steps)):
            return None
        return {
            "segment": self.id,
            "offset": offset // item,
            "dtype": dtype,
            "shape": array.shape,
            "strides": [step // item for step in steps],
        }


def _address(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def new_file(size: int) -> Descriptor:
    """A file in memory, sealed as the daemon demands."""
    number = _libc.memfd_create(b"opd", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if number < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    descriptor = Descriptor(number)
    os.ftruncate(number, size)
    fcntl.fcntl(number, _F_ADD_SEALS, _F_SEAL_SHRINK)
    return descriptor


def _create(size: int) -> tuple[Segment, Descriptor]:
    try:
        descriptor = new_file(size)
        segment = Segment(descriptor.number, size)
    except OSError as error:
        raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
    segment.address = _address(np.frombuffer(segment, np.uint8))
    return segment, descriptor


class Segments:
    """Those of one connection. See Note [Reuse]."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._of_arrays: weakref.WeakValueDictionary[int, Segment] = weakref.WeakValueDictionary()
        self._pool_id = 0  # of the segment that small arrays go into
        self._lock = threading.RLock()  # a signal handler may make requests
        self._attaching: list[Reply] = []
        self._idle: list[Segment] = []
        self._buffers: weakref.WeakSet[Segment] = weakref.WeakSet()

    def _may_attach(self) -> bool:
        self._attaching = [reply for reply in self._attaching if not reply.done]
        return len(self._attaching) < _MOST_ATTACHING

    def _attach(self, size: int) -> tuple[Segment, Reply]:
        """With the lock held, once `_may_attach`."""
        connection = self._connection
        segment, descriptor = _create(size)
        segment.id = connection.claims.claim_segment(segment)
        fields = {"id": segment.id, "size": size}
        reply = _scope.current(connection).send(connection, "attach", fields, None, descriptor)
        self._attaching.append(reply)
        return segment, reply

    # Shared arrays

    def new_array(self, dtype: str, shape: tuple[int, ...]) -> Steps[Array]:
        """Small arrays are packed into pools. Those grow with the number of segments, which keeps
        that number low whatever the arrays' sizes."""
        self._connection.check()  # a forked child would take the place of its parent's next array
        if not self._connection.shares_memory:
            raise FailedPrecondition("shared_array: memory cannot be shared over TCP")
        size = math.prod(shape) * STORED[dtype].itemsize
        if min(shape, default=0) < 0 or size > sys.maxsize // 2:
            raise InvalidArgument(f"shared_array: no array can have the shape {shape}")
        size += -size % _ALIGNMENT if size else _ALIGNMENT
        while True:
            with self._lock:
                pool = self._of_arrays.get(self._pool_id)
                if pool is not None and size <= _largest_pooled(len(pool)):
                    offset, pool.used = pool.used, pool.used + size
                    if offset + size <= len(pool):
                        return pool.array(dtype, shape, offset)
                if self._may_attach():
                    doublings = len(self._of_arrays) // _SEGMENTS_PER_DOUBLING
                    pool_bytes = min(_FIRST_POOL_BYTES << doublings, _LARGEST_POOL_BYTES)
                    pooled = size <= _largest_pooled(pool_bytes)
                    segment, reply = self._attach(pool_bytes if pooled else size)
                    break
            yield from _scope.ask(self._connection, "info", {})  # answered after those attaches
        yield reply
        reply.result()
        segment.used = size
        self._of_arrays[segment.id] = segment
        if pooled:
            self._pool_id = segment.id
        return segment.array(dtype, shape, 0)

    def holding(self, array: Array) -> Segment | None:
        """Goes by address, since a view may have come through another library."""
        if references := self._of_arrays.valuerefs():
            address = _address(array)
            for reference in references:
                segment = reference()
                if segment is not None and 0 <= address - segment.address < len(segment):
                    return segment
        return None

    def describe(self, elements: Elements) -> Fields | None:
        """The wire form of a shared array, if it is one and has one."""
        segment = self.holding(elements.array)
        return None if segment is None else segment.describe(elements)

    # Buffers

    def borrow(self) -> Steps[Segment | None]:
        """Gives None over TCP, if all are busy, or if the daemon has no room for another."""
        self._connection.check()  # a forked child would write its parent's buffer
        if not self._connection.shares_memory:
            return None
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        with contextlib.suppress(ResourceExhausted):
            with self._lock:
                if len(self._buffers) >= _MOST_BUFFERS or not self._may_attach():
                    return None
                buffer, reply = self._attach(BUFFER_BYTES)
                self._buffers.add(buffer)
            try:
                yield reply
                reply.result()
            except BaseException:
                self.discard(buffer)
                raise
            return buffer
        return None

    def give_back(self, buffer: Segment) -> None:
        self._idle.append(buffer)

    def discard(self, buffer: Segment) -> None:
        """Detaches it now, since a traceback may keep it from being collected."""
        self._buffers.discard(buffer)
        self._connection.claims.free(buffer.id)

    def drop_buffers(self) -> None:
        self._idle.clear()


def _largest_pooled(pool_bytes: int) -> int:
    return pool_bytes // 4
