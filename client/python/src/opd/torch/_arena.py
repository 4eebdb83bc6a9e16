"""Memory for PyTorch's tensors that a daemon can map. Its addresses never change, and it outlasts
any connection.

Note [Forks]: a tensor must stay its process's own after a fork. So just before one, each arena is
mapped privately, which freezes its file. Whichever process next needs the daemon to see the arena
copies it to a new file, and maps that at the same address.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import weakref

import numpy as np

from .._errors import ResourceExhausted
from .._segments import new_file
from .._wire import Descriptor

ALIGNMENT = 64

_MAP_FIXED = 0x10
_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)

_arenas: weakref.WeakSet[Arena] = weakref.WeakSet()
blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()
"""Every block, by its address."""


def aligned(size: int, unit: int = ALIGNMENT) -> int:
    return size + -size % unit


class Block(np.ndarray[tuple[int], np.dtype[np.uint8]]):
    """The bytes of one storage. They keep their arena alive, and are never given out again."""

    arena: Arena
    address: int


class Arena:
    def __init__(self, size: int) -> None:
        self.size = self.room = aligned(size, mmap.PAGESIZE)
        try:
            # This only holds the addresses. One that mapped the file would keep it for good.
            self._range = mmap.mmap(-1, self.size, mmap.MAP_PRIVATE)
            self._file = new_file(self.size)
            self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._range))
            self._map(self._file, mmap.MAP_SHARED)
        except OSError as error:
            raise ResourceExhausted(f"cannot make {size} bytes of shared memory: {error}") from None
        _arenas.add(self)

    def _map(self, file: Descriptor, sharing: int) -> None:
        rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, sharing | _MAP_FIXED
        if _mmap(self.address, self.size, rights, flags, file.number, 0) != self.address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._file, self._frozen = file, sharing == mmap.MAP_PRIVATE

    def freeze(self) -> None:
        if not self._frozen:
            self._map(self._file, mmap.MAP_PRIVATE)

    def shared_file(self) -> Descriptor:
        """See Note [Forks]."""
        if self._frozen:
            file = new_file(self.size)
            with mmap.mmap(file.number, self.size) as copy:
                copy.write(self._range)
            self._map(file, mmap.MAP_SHARED)
        return self._file

    def take(self, size: int) -> Block:
        """There must be `room`."""
        start = self.size - self.room
        self.room -= aligned(size)
        block = np.frombuffer(self._range, np.uint8, size, start).view(Block)
        block.arena, block.address = self, self.address + start
        blocks[block.address] = block
        weakref.finalize(block, self._give_back, start, start + size).atexit = False
        return block

    def _give_back(self, start: int, end: int) -> None:
        start, end = aligned(start, mmap.PAGESIZE), end - end % mmap.PAGESIZE
        if start < end:
            with contextlib.suppress(OSError):  # it is frozen, so another process may need them
                self._range.madvise(mmap.MADV_REMOVE, start, end - start)


def freeze_all() -> None:
    for arena in _arenas:
        arena.freeze()


def count() -> int:
    return len(_arenas)
