"""A client whose messages go through a ring, written from docs/protocol.md."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import socket
import threading
from pathlib import Path
from typing import Any

from harness.peer import Peer

HEADER = 4096
REQUESTS, REPLIES = 0, 128
WRITTEN, READ, READER_SLEEPS, WRITER_SLEEPS = 0, 32, 64, 96
"""A queue and one of its words add up to an index in `RingPeer.words`."""

# The Python that runs the benchmarks may have neither os.memfd_create nor these numbers.
MFD_CLOEXEC, MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SHRINK = 1, 2, 1033, 2


def memfd(size: int, seals: int = F_SEAL_SHRINK) -> int:
    fd: int = ctypes.CDLL(None).memfd_create(b"ring", MFD_CLOEXEC | MFD_ALLOW_SEALING)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, F_ADD_SEALS, seals)
    return fd


def fence() -> None:
    """Python has none of its own, but a lock takes an atomic instruction."""
    with threading.Lock():
        pass


class RingPeer(Peer):
    """It never polls, so a wake-up that the daemon owes and doesn't send is a timeout."""

    def __init__(self, path: Path | str, order: int = 12) -> None:
        super().__init__(path)
        self.capacity = 1 << order
        fd = memfd(HEADER + 2 * self.capacity)
        self.memory = mmap.mmap(fd, 0)
        self.words = memoryview(self.memory).cast("I")
        socket.send_fds(self.socket, [bytes([ord("R"), order])], [fd])
        os.close(fd)
        self._ready(select.POLLIN)
        if self.socket.recv(1) != b"R":
            raise ConnectionError("the daemon refused the ring")
        self._written = self._taken = 0

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):
            self.socket.send(b"\0")

    def pass_descriptor(self, descriptor: int) -> None:
        socket.send_fds(self.socket, [b"\0"], [descriptor])

    def ask_with(self, descriptor: int, method: str, **fields: Any) -> Any:
        self.pass_descriptor(descriptor)
        return self.ask(method, **fields)

    def send_bytes(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            at = self._written % self.capacity
            size = min(len(rest), self._room(), self.capacity - at)
            self.memory[HEADER + at : HEADER + at + size] = rest[:size]
            rest = rest[size:]
            self._written += size
            self._publish(REQUESTS + WRITTEN, self._written, REQUESTS + READER_SLEEPS)
            if not size:
                self._sleep(for_room=True)
                self._take_bytes()

    def _room(self) -> int:
        return self.capacity - (self._written - self.words[REQUESTS + READ]) % 2**32

    def _unread(self) -> int:
        return (self.words[REPLIES + WRITTEN] - self._taken) % 2**32

    def _publish(self, cursor: int, value: int, flag: int) -> None:
        self.words[cursor] = value % 2**32
        fence()
        if self.words[flag]:
            self.words[flag] = 0
            self.wake()

    def _sleep(self, for_room: bool = False) -> None:
        self.words[REPLIES + READER_SLEEPS] = 1
        self.words[REQUESTS + WRITER_SLEEPS] = int(for_room)
        fence()
        if self._unread() or (for_room and self._room()):
            return
        self._ready(select.POLLIN)
        with contextlib.suppress(ConnectionResetError):
            if self.socket.recv(4096):
                return
        if not self._unread():
            raise ConnectionError("the daemon closed the connection")

    def _take_bytes(self) -> None:
        at = self._taken % self.capacity
        size = min(self._unread(), self.capacity - at)
        start = HEADER + self.capacity + at
        self._unpacker.feed(self.memory[start : start + size])
        self._taken += size
        self._publish(REPLIES + READ, self._taken, REPLIES + WRITER_SLEEPS)

    def _step(self) -> None:
        while not self._take_message():
            self._sleep()
            self._take_bytes()
