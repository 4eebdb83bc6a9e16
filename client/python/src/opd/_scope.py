"""What a request takes from the code around it: its frame, layers, timeout and stream."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ._connection import Connection
from ._keys import KeySet
from ._reply import Reply
from ._steps import Steps
from ._wire import Descriptor, Fields

if TYPE_CHECKING:
    from ._frame import Frame
    from ._recording import Recording

_GRACE_SECONDS = 1  # for the daemon's own report of a timeout, which says more


@dataclasses.dataclass(frozen=True, slots=True)
class Scope:
    frame: Frame | None = None
    include: KeySet | None = None
    exclude: KeySet | None = None
    timeout: float | None = None
    stream: int | None = None
    # These go on top of what the daemon has the frame's requests inherit.
    modes: tuple[str, ...] = ()
    levels: tuple[int, ...] = ()
    autocast: str | None = None

    def lifting(self, keys: str | KeySet) -> Fields:
        """The change that ends an exclusion of `keys`."""
        return {"exclude": self.exclude - keys} if self.exclude else {}

    def add_layers(self, fields: Fields) -> Fields:
        if self.include is not None:
            fields["include"] = list(self.include)
        if self.exclude is not None:
            fields["exclude"] = list(self.exclude)
        if self.modes:
            fields["modes"] = self.modes
        if self.levels:
            fields["levels"] = self.levels
        if self.autocast:
            fields["autocast"] = self.autocast
        return fields

    def send(
        self,
        connection: Connection,
        method: str,
        fields: Fields,
        on_result: Callable[[Reply], object] | None = None,
        descriptor: Descriptor | None = None,
    ) -> Reply:
        patience = None
        if active := recording.get():
            active.note(connection, self, method, fields)
        if self.frame and not self.frame._ended:  # a task may outlive the kernel that made it
            fields["parent"] = self.frame._id
        if self.stream is not None:
            fields["stream"] = self.stream
        if self.timeout is not None:
            fields["timeout_ms"] = math.ceil(self.timeout * 1000)
            patience = self.timeout + _GRACE_SECONDS
        return connection.request(method, fields, Reply(on_result, patience), descriptor)


PLAIN = Scope()
_scopes: ContextVar[Mapping[Connection, Scope]] = ContextVar("opd", default=MappingProxyType({}))
recording: ContextVar[Recording | None] = ContextVar("opd recording", default=None)
"""For all connections, since a function that uses two can't be replayed on one."""


def current(connection: Connection) -> Scope:
    return _scopes.get().get(connection, PLAIN)


@contextlib.contextmanager
def changed(connection: Connection, change: Callable[[Scope], Fields]) -> Iterator[None]:
    outer = current(connection)
    inner = dataclasses.replace(outer, **change(outer))
    token = _scopes.set({**_scopes.get(), connection: inner})
    try:
        yield
    finally:
        _scopes.reset(token)


def change_for_good(connection: Connection, **changes: Any) -> None:
    """For a context that is about to be thrown away."""
    _scopes.set({**_scopes.get(), connection: dataclasses.replace(current(connection), **changes)})


def frames() -> Iterator[Frame]:
    return (scope.frame for scope in _scopes.get().values() if scope.frame)


def ask(
    connection: Connection,
    method: str,
    fields: Fields,
    on_result: Callable[[Reply], object] | None = None,
) -> Steps[Any]:
    reply = current(connection).send(connection, method, fields, on_result)
    yield reply
    return reply.result()
