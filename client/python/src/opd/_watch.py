"""A live feed of the daemon's calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import _scope
from ._errors import NotFound
from ._host import Host, Registration
from ._session import Session

_WAIT_MS = 1000


class Watch(Registration):
    """Gives a dict for each call, in the order in which they ended."""

    lost: int
    """How many calls, filtered or not, the daemon dropped because they were read too late."""

    def __init__(self, session: Session, host: Host, number: int) -> None:
        super().__init__(host, number, None)
        self._session = session
        self.lost = 0

    def read(self) -> list[dict[str, Any]]:
        """Up to 512 calls that have not been read. Empty if there are none."""
        return self._read(None)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Waits for calls, until the watch is removed."""
        try:
            while True:
                yield from self._read(_WAIT_MS)
        except NotFound:
            return

    def _read(self, wait_ms: int | None) -> list[dict[str, Any]]:
        connection = self._session.connection
        # Outside the caller's stream and frame, which a wait would hold up.
        scope = _scope.Scope(timeout=_scope.current(connection).timeout)
        reply = scope.send(connection, "read_watch", {"watch": self.id, "wait_ms": wait_ms})
        connection.wait(reply)
        found = reply.result()
        self.lost += found["lost"]
        return list(found["calls"])
