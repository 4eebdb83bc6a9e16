"""One msgpack-RPC connection: moves its bytes, pairs replies with requests, and frees handles.

Note [Who reads]: the socket never blocks, so the lock is held only briefly and any thread may move
bytes. A caller polls for its own reply for a moment, which saves two thread switches on a small
call. Then it sleeps, and the background thread reads for it.

Note [Interrupts]: CPython raises KeyboardInterrupt only on entering a function, on returning from
a call and at the end of a loop's body. Each step here is either safe to repeat or has no such
point inside it. That is why the results of `sendmsg` and `recv` are stored by `extend(map(...))`:
the interpreter can drop a value that is on its way to a variable. The background thread finishes
whatever an interrupted caller left. A signal handler may also make requests at those points, so an
item leaves a queue only if it is still the first. All this relies on msgpack's C extension.

Note [Owners]: a handle is freed once its owner is collected. That is the Reply which brought it,
until a Tensor takes it over. Collection only appends to a list, from C, so it needs no lock and
cannot be interrupted. The list goes out with the next message, or on the background thread's tick.
A segment is detached in the same way, and takes its id from the same series.
"""

from __future__ import annotations

import array
import contextlib
import itertools
import os
import select
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

import msgpack

from . import _errors
from ._errors import DeadlineExceeded, Error, FailedPrecondition, InvalidArgument, Unavailable

Fields = dict[str, Any]

_REQUEST, _RESPONSE, _NOTIFICATION = range(3)
_POLL_SECONDS = 150e-6
_TICK_SECONDS = 0.1
_READ_BYTES = 1 << 18
_SEND_BYTES = 1 << 20  # room for the writes that a transfer has in flight
_IDS_PER_FREE = 256
_LAST_HANDLE_ID = 2**31 - 1
_FIRST_OWN_STREAM = 2**32

sleepers: set[int] = set()
"""The threads that are asleep until a reply comes, on any connection."""


class Reply:
    """The answer to a request, once `done`."""

    __slots__ = ("__weakref__", "call", "done", "error", "on_result", "patience", "value", "wake")

    def __init__(self, on_result: Callable[[Reply], object] | None, patience: float | None) -> None:
        self.call = 0  # the id of its request, if that runs an operator
        self.done = False
        self.error: tuple[int, str] | None = None
        self.value: Any = None
        self.patience = patience  # seconds until the daemon itself counts as stuck
        self.on_result = on_result  # runs before the next message is read, perhaps twice
        self.wake: Callable[[], object] | None = None

    def finish(self, error: tuple[int, str] | None, value: Any) -> None:
        self.error, self.value = error, value
        if self.on_result and not error:
            self.on_result(self)
        self.done = True
        if self.wake:
            self.wake()

    def result(self) -> Any:
        if not self.done:
            raise DeadlineExceeded("the daemon did not answer in time")
        if self.error:
            raise _errors.from_wire(*self.error)
        return self.value


class _Claim(weakref.ref[object]):
    __slots__ = ("id", "is_segment")
    id: int
    is_segment: bool


class Descriptor:
    """Owns a file descriptor, which must stay open until it has been sent."""

    def __init__(self, number: int) -> None:
        # This type closes any descriptor from C, and with no warning. A finalizer in Python would
        # swallow a KeyboardInterrupt.
        self._owner = select.epoll.fromfd(number)
        self.rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [number]))


class Connection:
    def __init__(self, path: str) -> None:
        self.path = path
        self.invokes: SimpleQueue[list[Any] | None] = SimpleQueue()  # None follows the last
        self.serving = False  # whether the daemon may speak unasked
        self.failure: Error | None = None  # why the connection has ended
        self.closed_here = False
        self._socket = _dial(path)
        self._lock: Any = threading.RLock()  # a signal handler may make requests
        self._request_ids = itertools.count(1)
        self._handle_ids = itertools.count()
        self._pending: dict[int, Reply] = {}
        self._claims: dict[int, _Claim] = {}
        self._dropped: list[_Claim] = []
        self._unsent = bytearray()
        self._descriptors: list[Descriptor] = []  # which leave with the next byte
        self._rights: list[object] = []  # the same, as sendmsg takes them
        self._sending = [((self._unsent,), self._rights, socket.MSG_NOSIGNAL)]
        self._sent: list[int] = []
        self._received: list[bytes] = []
        self._unpacker = msgpack.Unpacker(max_buffer_size=2**31 - 1)
        self._unpacking = False
        self._inbox: deque[list[Any]] = deque()
        self._watched: int | None = 0
        self._epoll = select.epoll()
        self._epoll.register(self._socket, 0)
        _connections.add(self)
        self._thread = threading.Thread(target=self._attend, name="opd-connection", daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self.failure:
            raise type(self.failure)(*self.failure.args)

    def close(self, why: Error | None = None) -> None:
        """Takes no lock, so a finalizer may call it. The background thread does the rest."""
        if not self.failure:
            self.closed_here = why is None
            self.failure = why or Unavailable("the client is closed")
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def join(self) -> None:
        """Waits for the connection to end."""
        self._thread.join()

    # Requests

    def request(
        self, method: str, fields: Fields, reply: Reply, descriptor: Descriptor | None = None
    ) -> Reply:
        """Sends a request, on a stream of its own unless `fields` names one."""
        number = next(self._request_ids)
        if "stream" not in fields:
            fields["stream"] = _FIRST_OWN_STREAM + number
        if method in ("call", "redispatch"):
            reply.call = number
        data = _pack((_REQUEST, number, method, (fields,)))
        with self._lock:
            self._queue_frees()
            self.check()
            if descriptor:
                self._forget_sent()
                self._descriptors += (descriptor,)
                self._rights += (descriptor.rights,)
            self._pending[number] = reply
            self._unsent += data
            self._write()
        return reply

    def answer(self, number: int, error: tuple[int, str] | None, result: object) -> None:
        self._post(_pack((_RESPONSE, number, error, result)))

    def abandon(self, reply: Reply) -> None:
        """Stops the operator, if there is one, that nobody waits for any more."""
        if reply.call and not reply.done:
            self._post(_pack((_NOTIFICATION, "cancel", ({"request": reply.call},))))

    def _post(self, data: bytes) -> None:
        with self._lock:
            if not self.failure:
                self._unsent += data
                self._write()
                self.watch()

    def wait(self, reply: Reply) -> None:
        """See Note [Who reads]."""
        try:
            if len(self._pending) == 1:
                self._poll(reply)
        finally:
            self.watch()
        if reply.done:
            return
        owned = self._lock._is_owned()  # by what this signal handler or finalizer interrupted
        if threading.get_ident() == self._thread.ident or (owned and self._unpacking):
            raise FailedPrecondition("a finalizer cannot wait for the daemon at this point")
        if not owned:
            _sleep(reply)
            return
        held = self._lock._release_save()
        try:
            _sleep(reply)
        finally:
            self._lock._acquire_restore(held)

    def _poll(self, reply: Reply) -> None:
        end = time.monotonic() + _POLL_SECONDS
        while not reply.done and time.monotonic() < end:
            os.sched_yield()  # the daemon may need this core
            with self._lock:
                if self._unsent:
                    self._write()
                self._set_watched(0)
                self._read()

    # Handles; see Note [Owners].

    def new_handle_id(self) -> int:
        while (handle := next(self._handle_ids) % _LAST_HANDLE_ID + 1) in self._claims:
            pass
        return handle

    def _new_claim(self, handle: int, owner: object, is_segment: bool = False) -> _Claim:
        claim = _Claim(owner, self._dropped.append)
        claim.id, claim.is_segment = handle, is_segment
        return claim

    def claim(self, handle: int, owner: object) -> None:
        self._claims[handle] = self._new_claim(handle, owner)

    def claim_segment(self, owner: object) -> int:
        number = self.new_handle_id()
        self._claims[number] = self._new_claim(number, owner, is_segment=True)
        return number

    def claim_results(self, reply: Reply) -> None:
        values = [reply.value]
        for value in values:
            if type(value) is dict:  # on a second run, a Tensor may have taken it over
                self._claims.setdefault(value["id"], self._new_claim(value["id"], reply))
            elif type(value) is list:
                values += value

    def free(self, handle: int) -> None:
        if (claim := self._claims.get(handle)) is not None:
            self._dropped.append(claim)

    def _queue_frees(self) -> None:
        while claims := self._dropped[:_IDS_PER_FREE]:
            ids, count = [claim.id for claim in claims], len(claims)
            self._unsent += _pack((_NOTIFICATION, "free", ({"ids": ids},)))
            for claim in claims:
                if claim.is_segment:
                    self._unsent += _pack((_NOTIFICATION, "detach", ({"id": claim.id},)))
            for handle in ids:
                self._claims.pop(handle, None)
            if self._dropped and self._dropped[0] is claims[0]:
                del self._dropped[:count]

    # Bytes, with the lock held; see Note [Interrupts].

    def _write(self) -> None:
        self._forget_sent()
        try:
            if self._unsent and not self.failure:
                self._sent.extend(itertools.starmap(self._socket.sendmsg, self._sending))
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # reading will find the end, after the daemon's last words
        self._forget_sent()

    def _forget_sent(self) -> None:
        if self._sent:
            del self._unsent[: self._sent[0]], self._sent[0], self._rights[:], self._descriptors[:]

    def _read(self) -> None:
        if self.failure or self._unpacking:
            return
        try:
            self._received.extend(map(self._socket.recv, (_READ_BYTES,)))
        except BlockingIOError:
            pass
        except ConnectionError:
            self._received.append(b"")
        self._unpack()
        for message in tuple(self._inbox):
            self._deliver(message)
        if self._received:
            self.close(Unavailable(f"the daemon at {self.path} closed the connection"))

    def _unpack(self) -> None:
        """Leaves nothing in `_received` but the empty read that marks the end."""
        for data in tuple(self._received):
            if data and self._received and self._received[0] is data:
                del self._received[0]
                self._unpacker.feed(data)
        try:
            self._unpacking = (
                True  # the unpacker may set off a collection, and cannot be re-entered
            )
            self._inbox += self._unpacker
        except ValueError:
            self.close(self._not_opd())
        finally:
            self._unpacking = False

    def _deliver(self, message: list[Any]) -> None:
        match message:
            case [1, int(number), error, value] if number:
                if reply := self._pending.get(number):
                    reply.finish(error, value)
                    self._pending.pop(number, None)
            case [0, _, "invoke", [_]]:
                if self._inbox and self._inbox[0] is message:
                    del self._inbox[0]
                    self.invokes.put(message)
            case [1, 0, [code, why], _]:
                self.close(_errors.from_wire(code, why))
            case _:
                self.close(self._not_opd())
        if self._inbox and self._inbox[0] is message:
            del self._inbox[0]

    def _not_opd(self) -> Error:
        return Unavailable(f"what listens at {self.path} does not speak opd's protocol")

    # The background thread

    def watch(self) -> None:
        """Leaves whatever is under way to the background thread."""
        with self._lock:
            reading = select.EPOLLIN if self._pending or self.serving else 0
            self._set_watched(reading | (select.EPOLLOUT if self._unsent else 0))

    def _set_watched(self, events: int) -> None:
        if events != self._watched and not self.failure:
            self._watched = None
            self._epoll.modify(self._socket, events)
            self._watched = events

    def _attend(self) -> None:
        try:
            while not self.failure:
                self._epoll.poll(_TICK_SECONDS)
                with self._lock:
                    self._queue_frees()
                    self._write()
                    self._read()
                    self.watch()
        finally:
            self.close(Unavailable("the connection's thread failed"))
            self._end()

    def _end(self) -> None:
        assert self.failure
        with self._lock:
            self._socket.close()
            self._epoll.close()
            self._unsent.clear()
            self._descriptors.clear()
            while self._pending:
                self._pending.popitem()[1].finish((self.failure.code, str(self.failure)), None)
        self.invokes.put(None)

    def _disown(self) -> None:
        """In a forked child. Closing its copies of the descriptors tells the daemon nothing."""
        self.failure = FailedPrecondition(
            "this client and its tensors belong to the parent process; connect again after a fork"
        )
        self._lock = threading.RLock()
        self._socket.close()
        self._epoll.close()


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    sleepers.clear()
    for connection in _connections:
        connection._disown()


os.register_at_fork(after_in_child=_after_fork)


def _sleep(reply: Reply) -> None:
    alarm: SimpleQueue[None] = SimpleQueue()
    reply.wake = lambda: alarm.put(None)
    try:
        sleepers.add(threading.get_ident())
        with contextlib.suppress(Empty):
            if not reply.done:
                alarm.get(timeout=reply.patience)
    finally:
        sleepers.discard(threading.get_ident())


def _pack(message: object) -> bytes:
    try:
        data: bytes = msgpack.packb(message)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"a value cannot be sent: {error}") from None
    return data


def _dial(path: str) -> socket.socket:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.connect(path)
    except OSError as error:
        connected.close()
        raise Unavailable(
            f"no daemon at {path} ({error.strerror or error}); "
            "run `opd` to start one, or use opd.start() for a private one"
        ) from None
    connected.setblocking(False)
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BYTES)
    return connected
