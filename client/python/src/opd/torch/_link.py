"""The connection that all compiled models share. A new one takes its place when the daemon has
gone or the process has forked, and each program is then loaded again as it is called."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import Any

from .. import _scope
from .._client import connect
from .._daemon import default_socket
from .._lease import Lease
from .._wire import Fields
from . import _arena
from ._arena import Arena

_LEAST_STAGING_BYTES = 1 << 20

lock = threading.RLock()
"""For all that is rare: connecting, attaching, moving weights and loading."""


class Link:
    def __init__(self) -> None:
        client = connect()
        self.ops = frozenset(client.ops())
        self.session = client._session
        self.connection = self.session.connection
        self.bindings: dict[tuple[int, ...], Any] = {}
        self.copies: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
        """Of weights, where no memory is shared; see Note [Weights by value]."""
        self.idle: list[Arena] = []
        """Staging for calls. One comes back only from a call that succeeded; see Note [Reuse]."""
        self._segments: weakref.WeakKeyDictionary[Arena, int] = weakref.WeakKeyDictionary()

    def segment(self, arena: Arena) -> int:
        if number := self._segments.get(arena):
            return number
        with lock:
            if arena not in self._segments:
                number = self.connection.claims.claim_segment(arena)
                fields = {"id": number, "size": arena.size}
                self.ask("attach", fields, descriptor=arena.shared_file())
                self._segments[arena] = number
            return self._segments[arena]

    def staging(self, size: int) -> Arena:
        with contextlib.suppress(IndexError):
            if (arena := self.idle.pop()).size >= size:
                return arena
        with lock:
            return Arena(max(_LEAST_STAGING_BYTES, size + size // 2))  # lengths tend to grow

    def ask(self, method: str, fields: Fields, **options: Any) -> Any:
        reply = _scope.PLAIN.send(self.connection, method, fields, **options)
        try:
            self.connection.wait(reply)
        finally:
            self.connection.abandon(reply)
        return reply.result()

    def load(self, owner: object, text: str, tensors: dict[str, Fields]) -> str:
        """Gives the operator of a program that lasts as long as `owner`."""
        lease = Lease(self.connection)
        weakref.finalize(owner, lease.end).atexit = False
        return str(self.ask("load", {"text": text, "tensors": tensors}, on_result=lease.take)["op"])


_link: Link | None = None


def current() -> Link:
    global _link
    if (link := _link) and not link.connection.failure:
        return link
    with lock:
        if not _link or _link.connection.failure:
            _link = None
            _link = Link()
        return _link


def find() -> Link:
    """As `current`, but it looks again where the default socket is."""
    global _link
    with lock:
        if _link and _link.connection.path != default_socket():
            _link = None
        return current()


def _before_fork() -> None:
    """See Note [Forks]."""
    global _link
    lock.acquire()
    _link = None
    _arena.freeze_all()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lock.release,
    after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
)
