"""A client of the daemon with no package between, and its msgpack-RPC connection."""

import abc
import contextlib
import enum
import itertools
import select
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgpack

PATIENCE = 60.0
"""Seconds of silence after which the daemon counts as hung."""

REQUEST, RESPONSE, NOTIFICATION = range(3)


class Code(enum.IntEnum):
    """The error codes that the daemon sends of its own accord."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


@dataclass(frozen=True)
class Tcp:
    """A daemon's TCP address. Peers take it in place of a path, and show any `token`."""

    host: str
    port: int
    token: str | None = None

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"tcp://{self.target}"


class RpcError(Exception):
    """An error reply. Raised in a `Kernel`, it becomes that kernel's reply."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"[{code}] {message}")
        self.code = code
        self.message = message


class Invoke:
    """The daemon's request to run a kernel. Requests made through it name its frame as parent."""

    def __init__(self, peer: "BasePeer", msgid: int, fields: dict[str, Any]) -> None:
        self.peer = peer
        self.msgid = msgid
        self.fields = fields
        self.frame: int = fields["frame"]
        self.registration: int = fields["registration"]
        self.op: str = fields["op"]
        self.key: str = fields["key"]
        self.keys: list[str] = fields["keys"]
        self.args: list[Any] = fields["args"]

    def send(self, method: str, **fields: Any) -> int:
        return self.peer.send(method, parent=self.frame, **fields)

    def ask(self, method: str, **fields: Any) -> Any:
        return self.peer.ask(method, parent=self.frame, **fields)

    def call(self, op: str, *args: Any, **fields: Any) -> list[Any]:
        return self.peer.call(op, *args, parent=self.frame, **fields)

    def reply(self, result: Any) -> None:
        self.peer.send_message([RESPONSE, self.msgid, None, result])

    def fail(self, error: Any) -> None:
        self.peer.send_message([RESPONSE, self.msgid, error, None])


Kernel = Callable[[Invoke], Any]
"""Returns the reply to an `invoke`, or raises RpcError."""


class BasePeer(abc.ABC):
    """A client on either wire, for one thread at a time. Messages have msgpack-RPC's form."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._kernels: dict[int, Kernel] = {}
        self._invokes: deque[Invoke] = deque()
        self.replies: list[list[Any]] = []
        """The response messages that have been read and not yet claimed, in order of arrival."""
        self.stopping: dict[str, Any] | None = None
        """The fields of the notification `stopping`, once it has been read."""

    def ask(self, method: str, **fields: Any) -> Any:
        """Makes a request and waits for its result."""
        return self.result(self.send(method, **fields))

    def call(self, op: str, *args: Any, **fields: Any) -> list[Any]:
        """Calls an operator. `fields` are those of the request: kwargs, keep and so on."""
        results: list[Any] = self.ask("call", op=op, args=args, **fields)
        return results

    def register(self, kernel: Kernel | None = None, **fields: Any) -> int:
        """Registers a kernel. With no function, its invokes wait for `next_invoke`."""
        registration: int = self.ask("register", **{"kind": "kernel", **fields})
        if kernel:
            self._kernels[registration] = kernel
        return registration

    def send(self, method: str, **fields: Any) -> int:
        """Makes a request without waiting. Returns its id, for `result`."""
        msgid = next(self._ids)
        self.send_message([REQUEST, msgid, method, [fields] if fields else []])
        return msgid

    def notify(self, method: str, **fields: Any) -> None:
        self.send_message([NOTIFICATION, method, [fields] if fields else []])

    def result(self, msgid: Any) -> Any:
        """Waits for the reply to one request. Raises RpcError if it is an error."""
        searched = 0
        while True:
            for index in range(searched, len(self.replies)):
                if self.replies[index][1] == msgid:
                    _, _, error, result = self.replies.pop(index)
                    if error is not None:
                        raise RpcError(*error)
                    return result
            # A kernel's own requests may claim replies, and so move the rest.
            searched = 0 if self._kernels else len(self.replies)
            self._step()

    def next_reply(self) -> list[Any]:
        """Waits for the oldest unclaimed response, as [1, id, error, result]."""
        while not self.replies:
            self._step()
        return self.replies.pop(0)

    def next_invoke(self) -> Invoke:
        """Waits for the oldest invoke that has no function."""
        while not self._invokes:
            self._step()
        return self._invokes.popleft()

    def await_stopping(self) -> dict[str, Any]:
        """Waits for the notification `stopping`, which only msgpack-RPC has."""
        while self.stopping is None:
            self._step()
        return self.stopping

    def await_close(self) -> None:
        """Reads until the daemon closes the connection."""
        with contextlib.suppress(ConnectionError):
            while True:
                self._step()

    @abc.abstractmethod
    def send_message(self, message: Any) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _step(self) -> None:
        """Waits for one message, and gives it to `_take`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, message: Any) -> None:
        match message:
            case [1, _, _, _]:
                self.replies.append(message)
            case [0, msgid, "invoke", [fields]]:
                self._serve(Invoke(self, msgid, fields))
            case [2, "stopping", [fields]]:
                self.stopping = fields
            case _:
                raise RuntimeError(f"unexpected message from the daemon: {message!r}")

    def _serve(self, invoke: Invoke) -> None:
        kernel = self._kernels.get(invoke.registration)
        if kernel is None:
            self._invokes.append(invoke)
            return
        try:
            result = kernel(invoke)
        except RpcError as error:
            invoke.fail([error.code, error.message])
        else:
            invoke.reply(result)


class Peer(BasePeer):
    """A raw msgpack-RPC connection. It reads only while it waits, so a test decides every step."""

    def __init__(self, path: Path | str | Tcp) -> None:
        super().__init__()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0)
        if isinstance(path, Tcp):
            self.socket = socket.create_connection((path.host, path.port))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            self.socket = socket.socket(socket.AF_UNIX)
        try:
            if not isinstance(path, Tcp):
                self.socket.connect(str(path))
            self.socket.setblocking(False)
            if isinstance(path, Tcp) and path.token is not None:
                self.ask("authenticate", token=path.token)
        except (OSError, RpcError):
            self.socket.close()
            raise

    def send_message(self, message: Any) -> None:
        self.send_bytes(msgpack.packb(message))

    def send_together(self, *messages: Any) -> None:
        self.send_bytes(b"".join(map(msgpack.packb, messages)))

    def ask_with(self, descriptor: int, method: str, **fields: Any) -> Any:
        """Makes a small request that takes a file descriptor, and waits for its result."""
        msgid = next(self._ids)
        data = msgpack.packb([REQUEST, msgid, method, [fields]])
        self._ready(select.POLLOUT)
        self.send_bytes(data[socket.send_fds(self.socket, [data], [descriptor]) :])
        return self.result(msgid)

    def await_input(self) -> None:
        """Waits until the daemon has sent something, and leaves it unread."""
        self._ready(select.POLLIN)

    def send_bytes(self, data: bytes) -> None:
        """Reads only if the socket is full, which keeps both ends from waiting for each other."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                if not self._ready(select.POLLIN | select.POLLOUT) & select.POLLOUT:
                    self._read()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Lends this peer to a thread that runs its kernels, so that another peer may block."""
        wake, woken = socket.socketpair()

        def serve() -> None:
            while True:
                while self._take_message():
                    pass
                if woken in select.select([self.socket, woken], [], [])[0]:
                    return
                self._read()

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            wake.close()
            thread.join()
            woken.close()

    def half_close(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.socket.close()

    def _ready(self, wanted: int) -> int:
        poller = select.poll()
        poller.register(self.socket, wanted)
        for _, events in poller.poll(PATIENCE * 1000):
            return events
        raise TimeoutError(f"the daemon has been silent for {PATIENCE:.0f} s")

    def _read(self) -> None:
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionError("the daemon closed the connection")
        self._unpacker.feed(data)

    def _step(self) -> None:
        while not self._take_message():
            self._ready(select.POLLIN)
            self._read()

    def _take_message(self) -> bool:
        message = next(self._unpacker, None)
        if message is not None:
            self._take(message)
        return message is not None
