"""One run of a captured function, while the daemon records it.

The daemon sees the run's requests. This watches for what it can't see: requests that are not
recorded, and tensors that leave the function other than as its results.

Note [Stand-ins]: a function may reach one tensor both as its argument and by another way, and a
replay with another argument must tell the two apart. So the run gets a stand-in for each argument,
with a handle of its own. From the moment that the recording stops, a stand-in uses its original's
handle, so that resizing or freeing it does what it would have done.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _scope
from ._connection import Connection
from ._errors import Error
from ._lease import Lease
from ._reply import Reply
from ._steps import Steps, run_together
from ._tensor import Tensor
from ._wire import Fields

if TYPE_CHECKING:
    from ._session import Session

_RECORDED = frozenset({"call", "get", "put"})
_HARMLESS = frozenset({"attach", "info", "ops", "schema"})


def _shared(name: str) -> Any:
    return property(
        lambda self: getattr(self.original, name),
        lambda self, value: setattr(self.original, name, value),
    )


class StandIn(Tensor):
    """See Note [Stand-ins]."""

    __slots__ = ("original", "second", "serves")

    def __init__(self, original: Tensor, second: Tensor, serves: Recording) -> None:
        self.original, self.second, self.serves = original, second, serves
        self._session, self._frame, self._recording = original._session, None, None
        self._dtype, self._device = original._dtype, original._device
        self._snapshot = self._level = None

    _id = _shared("_id")
    _shape = _shared("_shape")
    _strides = _shared("_strides")

    def _handle(self, session: Session) -> int:
        self.serves.check_context()
        return (self.second if self.serves._active else self.original)._handle(session)

    def retire(self) -> weakref.ref[StandIn]:
        self.second = self.original
        return weakref.ref(self)


class Recording:
    def __init__(self, session: Session) -> None:
        self.why: str | None = None
        """Why the run can't be replayed, once that is known."""
        self.stand_ins: list[StandIn] = []
        self._session = session
        self._scope = _scope.current(session.connection)
        self._trace = Lease(session.connection)
        self._active = False
        self._made: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._arguments: set[int] = set()  # the stand-ins and their originals

    def begin(self, inputs: Sequence[Tensor]) -> None:
        session = self._session
        try:
            seconds = run_together(session.connection, [session.describe(x) for x in inputs])
            fields = {"inputs": [{"id": second._id} for second in seconds]}
            session.run(_scope.ask(session.connection, "create_trace", fields, self._trace.take))
        except Error as error:  # such as a limit, which the function itself may not reach
            self.why = str(error)
            return
        self.stand_ins = [StandIn(*pair, self) for pair in zip(inputs, seconds, strict=True)]
        self._arguments = {id(x) for x in (*inputs, *self.stand_ins)}
        self._active = True

    def stop(self, why: str) -> None:
        if self._active:
            self._active, self.why = False, why

    def close(self) -> None:
        self._trace.end()
        left = [stand_in.retire() for stand_in in self.stand_ins]
        self.stand_ins = []
        if any(stand_in() is not None for stand_in in left):
            self.stop("it kept an argument")
        self._active = False

    def finish(self, results: Sequence[Tensor], owner: object) -> tuple[str, list[Tensor]] | None:
        """Gives the program's operator, which lasts as long as `owner`, and the tensors other than
        the arguments that it takes. Or sets `why`."""
        session, claims = self._session, self._session.connection.claims
        if any(not result._id or result._session is not session for result in results):
            self.stop("it returned a tensor that is freed or another client's")
        if set(self._made) - {id(result) for result in results}:
            self.stop("it kept a tensor that it did not return")
        if not self._active:
            return None

        def claim(reply: Reply) -> None:
            self._trace.id = None
            claims.claim_registration(reply.value["registration"], owner)

        fields = {"trace": self._trace.id, "results": [{"id": result._id} for result in results]}
        try:
            made = session.run(_scope.ask(session.connection, "end_trace", fields, claim))
        except Error as error:
            self.stop(str(error).rpartition("cannot be replayed: ")[2])
            return None
        owners = [claims.owner(handle) for handle in made["tensors"][len(self.stand_ins) :]]
        others = [owner for owner in owners if isinstance(owner, Tensor)]
        if len(others) < len(owners):
            self.stop("it let go of a tensor that it had not made")
            return None
        return made["op"], others

    def has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self._made

    # What the rest of the package tells it

    def note(self, on: Connection, scope: _scope.Scope, method: str, fields: Fields) -> None:
        """Of a request that is about to be sent."""
        if not self._active or method in _HARMLESS:
            return
        if on is not self._session.connection:
            self.stop("it used another client")
        elif method not in _RECORDED:
            self.stop(f"it sent the request '{method}'")
        elif scope != self._scope:
            self.stop("it entered a layer, a timeout or a stream")
        else:
            fields["trace"] = self._trace.id

    def before_call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[None]:
        """A resize moves only the handle that it is given; see Note [Stand-ins]."""
        if not self._active:
            return
        resizable = list(args[:1]) if "resize_" in op else []
        if self._has_argument(list(kwargs.values())):
            written = yield from self._session.written_arguments(op)
            resizable += [kwargs.get(name) for _, name in written]
        if self._has_argument(resizable):
            self.stop("it may have resized an argument")

    def _has_argument(self, value: object) -> bool:
        return any(id(leaf) in self._arguments for leaf in _leaves(value))

    def adopt(self, tensor: Tensor) -> None:
        self._made[id(tensor)] = tensor

    def note_free(self, tensor: Tensor) -> None:
        if tensor._recording is not self:
            self.stop("it freed a tensor that it had not made")

    def check_context(self) -> None:
        """Of the code that uses one of the run's tensors."""
        if self._active and _scope.recording.get() is not self:
            self.stop("another thread used one of its tensors")


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
