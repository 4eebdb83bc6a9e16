"""One msgpack-RPC connection: moves its bytes, and pairs replies with requests.

Note [Who reads]: the socket never blocks, so the lock is held only briefly and any thread may move
bytes. A caller polls for its own reply for a moment, which saves two thread switches on a small
call. Then it sleeps, and the background thread reads for it.

Note [Interrupts]: CPython raises KeyboardInterrupt only on entering a function, on returning from
a call and at the end of a loop's body. Each step here is either safe to repeat or has no such
point inside it. That is why the results of `sendmsg` and `recv` are stored by `extend(map(...))`:
the interpreter can drop a value that is on its way to a variable. The background thread finishes
whatever an interrupted caller left. A signal handler may also make requests at those points, so an
item leaves a queue only if it is still the first. All this relies on msgpack's C extension.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import select
import socket
import threading
import time
import weakref
from collections import deque
from queue import SimpleQueue
from typing import Any

import msgpack

from . import _errors
from ._claims import Claims
from ._dial import Token, dial, is_tcp
from ._errors import Error, FailedPrecondition, Unavailable
from ._reply import Reply, sleepers
from ._wire import NOTIFICATION, REQUEST, RESPONSE, Descriptor, Fields, pack

_POLL_SECONDS = 150e-6
_TICK_SECONDS = 0.1
_READ_BYTES = 1 << 18
_FIRST_OWN_STREAM = 2**32
# How a socket says that its peer has gone. Any other error may be a signal handler's own.
_GONE = {errno.EPIPE, errno.ECONNRESET, errno.ECONNABORTED, errno.ECONNREFUSED, errno.ETIMEDOUT}
_GONE |= {errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN}


class Connection:
    def __init__(self, path: str, deadline: float) -> None:
        self.path = path
        self.deadline = deadline  # for connecting and the greeting, as a time.monotonic()
        self.shares_memory = not is_tcp(path)
        self.invokes: SimpleQueue[list[Any] | None] = SimpleQueue()  # None follows the last
        self.serving = False  # whether the daemon may speak unasked
        self.unanswered: set[int] = set()  # the ids of the invokes that have come
        self.failure: Error | None = None  # why the connection has ended
        self.closed_here = False
        self.claims = Claims()
        self._socket = dial(path, deadline)
        self._stopping = False  # the daemon has said so, and itself refuses what it will not run
        self._lock: Any = threading.RLock()  # a signal handler may make requests
        self._request_ids = itertools.count(1)
        self._pending: dict[int, Reply] = {}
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
        data = pack((REQUEST, number, method, (fields,)))
        with self._lock:
            self.claims.queue_frees(self._unsent)
            self.check()
            if descriptor:
                self._forget_sent()
                self._descriptors += (descriptor,)
                self._rights += (descriptor.rights,)
            self._pending[number] = reply
            self._unsent += data
            self._write()
        return reply

    def authenticate(self, token: Token, reply: Reply) -> Reply:
        """Unlike `request`, it has the token in no variable while it may fail."""
        number = next(self._request_ids)
        with self._lock:
            self.check()
            self._pending[number] = reply
            self._unsent += pack((REQUEST, number, "authenticate", ({"token": token.reveal()},)))
            self._write()
        return reply

    def notify(self, method: str, fields: Fields) -> None:
        """Sends a request that has no answer, and waits for no other."""
        fields["stream"] = _FIRST_OWN_STREAM + next(self._request_ids)
        self._post(pack((NOTIFICATION, method, (fields,))))

    def answer(self, number: int, error: tuple[int, str] | None, result: object) -> None:
        self._post(pack((RESPONSE, number, error, result)))
        self.unanswered.discard(number)

    def abandon(self, reply: Reply) -> None:
        """Stops the operator, if there is one, that nobody waits for any more."""
        if reply.call and not reply.done:
            self._post(pack((NOTIFICATION, "cancel", ({"request": reply.call},))))

    def _post(self, data: bytes) -> None:
        with self._lock:
            if not self.failure:
                self._unsent += data
                self._write()
                self.watch()

    def wait(self, reply: Reply) -> None:
        """See Note [Who reads]."""
        try:
            if 0 < len(self._pending) <= reply.among:
                self._poll(reply)
        finally:
            self.watch()
        if reply.done:
            return
        owned = self._lock._is_owned()  # by what this signal handler or finalizer interrupted
        if threading.get_ident() == self._thread.ident or (owned and self._unpacking):
            raise FailedPrecondition("a finalizer cannot wait for the daemon at this point")
        if not owned:
            reply.sleep()
            return
        held = self._lock._release_save()
        try:
            reply.sleep()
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

    # Bytes, with the lock held; see Note [Interrupts].

    def _write(self) -> None:
        self._forget_sent()
        try:
            if self._unsent and not self.failure:
                self._sent.extend(itertools.starmap(self._socket.sendmsg, self._sending))
        except BlockingIOError:
            pass
        except OSError as error:
            if error.errno not in _GONE:
                raise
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
        except OSError as error:
            if error.errno not in _GONE:
                raise
            self._received.append(b"")
        self._unpack()
        for message in tuple(self._inbox):
            self._deliver(message)
        if self._received:
            how = "has stopped" if self._stopping else "closed the connection"
            self.close(Unavailable(f"the daemon at {self.path} {how}"))

    def _unpack(self) -> None:
        """Leaves nothing in `_received` but the empty read that marks the end."""
        for data in tuple(self._received):
            if data and self._received and self._received[0] is data:
                del self._received[0]
                self._unpacker.feed(data)
        try:
            self._unpacking = True  # a collection may start here, and must not re-enter it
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
            case [0, number, "invoke", [_]]:
                if self._inbox and self._inbox[0] is message:
                    self.unanswered |= {number}
                    del self._inbox[0]
                    self.invokes.put(message)
            case [1, 0, [code, why], _]:
                self.close(_errors.from_wire(code, why))
            case [2, str(method), _]:
                self._stopping |= method == "stopping"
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
                    self.claims.queue_frees(self._unsent)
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
