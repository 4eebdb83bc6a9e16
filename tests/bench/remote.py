"""One call on handles, repeated through the socket with next to no work in the client."""

import os
import socket
import time
from collections.abc import Sequence
from typing import Any, Self

import msgpack
import torch

from harness import Daemon
from harness.peer import NOTIFICATION, REQUEST, RESPONSE
from harness.torch_wire import from_wire, to_wire

POLL_SECONDS = 200e-6  # libopd's window; after that the client sleeps
RESULT_ID = 1000


class RepeatedCall:
    """Puts the tensors in the daemon, where they stay until the end of the `with`.

    Each repeat frees the last result by a notification and keeps the new one. Its bytes are encoded
    ahead, and its reply has to be the same as the first.
    """

    def __init__(self, daemon: Daemon, op: str, arguments: Sequence[Any]) -> None:
        self._peer = daemon.connect()
        args = [
            {"id": self._peer.ask("put", id=place, tensor=to_wire(value))["id"]}
            if isinstance(value, torch.Tensor)
            else value
            for place, value in enumerate(arguments, 1)
        ]
        call = {"op": op, "args": args, "keep": [RESULT_ID]}
        self._peer.ask("call", **call)
        free = [NOTIFICATION, "free", [{"ids": [RESULT_ID]}]]
        self._request = msgpack.packb(free) + msgpack.packb([REQUEST, 0, "call", [call]])
        self._socket: socket.socket = self._peer.socket
        self._socket.setblocking(True)
        self._socket.sendall(self._request)
        self._reply = self._receive()
        if msgpack.unpackb(self._reply)[:3] != [RESPONSE, 0, None]:
            raise RuntimeError(f"{op} failed when repeated: {self._reply!r}")

    def _receive(self) -> bytes:
        sleep_at = time.perf_counter() + POLL_SECONDS
        while time.perf_counter() < sleep_at:
            try:
                return self._socket.recv(1 << 12, socket.MSG_DONTWAIT)
            except BlockingIOError:
                os.sched_yield()
        return self._socket.recv(1 << 12)

    def blocking(self) -> None:
        self._socket.sendall(self._request)
        self._expect(self._receive(), 1)

    def pipelined(self, count: int) -> None:
        self._socket.sendall(self._request * count)
        self._expect(self._socket.recv(len(self._reply) * count, socket.MSG_WAITALL), count)

    def _expect(self, replies: bytes, count: int) -> None:
        if replies != self._reply * count:
            raise RuntimeError(f"unexpected reply: {replies!r}")

    def result(self) -> torch.Tensor:
        """That of the latest repeat."""
        return from_wire(self._peer.ask("get", id=RESULT_ID))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._peer.close()
