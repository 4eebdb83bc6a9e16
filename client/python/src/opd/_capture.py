"""capture: records a function's calls as a program, and replays that while its guards hold."""

from __future__ import annotations

import dataclasses
import functools
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

from . import _nests, _scope
from ._client import Client
from ._errors import Cancelled, DeadlineExceeded, Error, ResourceExhausted
from ._nests import Arguments, Same, Substitution, Unsupported
from ._recording import Recording
from ._session import Session
from ._surroundings import Surroundings
from ._tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")

_MOST_VARIANTS = 64
_MOST_TRIED = 8  # for one key, since each that fails takes a round trip
_PATIENCE = 32  # recordings in a row with no replay, after which the function is left to run
_LONGEST_REST = 256  # calls between two recordings

_MISS: Any = object()


@dataclasses.dataclass(frozen=True, slots=True)
class _Slot:
    """A tensor in the result: one of those that the program takes, or returns."""

    index: int
    returned: bool = False


@dataclasses.dataclass(eq=False)
class _Variant:
    """One program, which ends when this is collected."""

    key: Hashable
    op: str = ""
    others: list[Same] = dataclasses.field(default_factory=list)  # its tensors after the inputs
    surroundings: list[Hashable] = dataclasses.field(default_factory=list)
    result: Any = None

    def replay(self, session: Session, inputs: list[Tensor]) -> Any:
        taken = [*inputs, *(other.get() for other in self.others)]
        if any(tensor is None for tensor in taken):
            return _MISS
        try:
            returned = session.run(session.call(self.op, (taken,), {}))
        except (Cancelled, DeadlineExceeded):
            raise
        except Error as error:
            if isinstance(error, ResourceExhausted) and "--max-handles" in str(error):
                raise  # the program may have run to its end
            return _MISS  # its writes are undone, and the function may not fail, or may catch this
        return _nests.rebuilt(self.result, lambda s: (returned if s.returned else taken)[s.index])


class Captured(Generic[P, R]):
    """A function that `capture` has wrapped."""

    captures: int
    """How many programs have been recorded."""
    replays: int
    """How many calls one of them has answered."""
    why: str | None
    """Why the last run of the function left no program, or None."""

    def __init__(self, function: Callable[P, R], client: Client | None) -> None:
        if not callable(function):
            raise TypeError(f"capture needs a function, and got a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.captures = self.replays = 0
        self.why = None
        self._function, self._client = function, client
        body = getattr(function, "__func__", function)
        self._body = body if isinstance(body, types.FunctionType) else None
        # A bound method's object, or an object that is called, counts as an argument.
        self._self = getattr(function, "__self__", None if self._body else function)
        self._lock = threading.Lock()
        self._variants: list[_Variant] = []  # the last to be used is first; never changed in place
        self._misses = self._rest = 0

    def __get__(self, instance: object, owner: object = None) -> Callable[..., R]:
        return self if instance is None else types.MethodType(self, instance)

    def clear(self) -> None:
        """Forgets the programs, after a change that no guard can see."""
        with self._lock:
            self._variants = []
            self._misses = self._rest = 0

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if _scope.recording.get():  # its calls belong to the function around it
            return self._function(*args, **kwargs)
        if self._rest > 0:
            self._rest -= 1
            return self._function(*args, **kwargs)
        call = self._examine(args, kwargs)
        if not call:
            return self._function(*args, **kwargs)
        session, arguments, around = call

        scope = _scope.current(session.connection)
        layers = scope.include, scope.exclude, scope.modes, scope.autocast
        key = hash(arguments.key), arguments.key, layers, Same(session)
        for variant in self._variants:
            if variant.key == key and variant.surroundings == around.state:
                result: R = variant.replay(session, arguments.inputs)
                if result is not _MISS:
                    self._note_replay(variant)
                    return result
        self._misses += 1
        if self._misses > _PATIENCE:
            self._rest = min(2 * (self._misses - _PATIENCE) ** 2, _LONGEST_REST)
        variant = _Variant(key, surroundings=around.state)
        return self._record(session, variant, arguments, around, args, kwargs)

    # What a call depends on

    def _surroundings(self, arguments: Arguments) -> Surroundings:
        return Surroundings([self._body, *arguments.definitions])

    def _examine(self, args: Any, kwargs: Any) -> tuple[Session, Arguments, Surroundings] | None:
        """Or sets `why`."""
        where = "an argument has"
        try:
            arguments = Arguments((args, kwargs, self._self))
            where = "it can reach"
            around = self._surroundings(arguments)
        except Unsupported as error:
            self.why = f"{where} a value of type {error}, which could change unseen"
            return None
        held = [x.get() for x in around.held]
        arguments.settle(held)
        session = self._session(arguments, held)
        return (session, arguments, around) if session else None

    def _session(self, arguments: Arguments, around: list[object]) -> Session | None:
        """The one to record on, if this call can be recorded."""
        holders = (self._client, *arguments.inputs, *arguments.fixed, *around)
        session = next((x._session for x in holders if isinstance(x, Client | Tensor)), None)
        if not session:
            self.why = "it was given no tensor, so it needs client="
            return None
        scope = _scope.current(session.connection)
        if scope.frame or scope.levels:
            self.why = "it ran in a kernel or under vmap"
        elif any(x._session is not session or x._frame or not x._id for x in arguments.inputs):
            self.why = "an argument is borrowed, freed or another client's"
        else:
            return session
        return None

    # Recording

    def _record(
        self,
        session: Session,
        variant: _Variant,
        arguments: Arguments,
        around: Surroundings,
        args: Any,
        kwargs: Any,
    ) -> R:
        recording, draws = Recording(session), around.draws()
        try:
            recording.begin(arguments.inputs)
            result = self._run(recording, variant, arguments, args, kwargs)
        finally:
            recording.close()
        try:
            why = recording.why or self._surroundings(arguments).doubt(around, draws)
        except Unsupported as error:
            why = f"it kept a value of type {error}"
        self.why = why
        if not why:
            self._keep(variant)
        return result

    def _run(
        self, recording: Recording, variant: _Variant, arguments: Arguments, args: Any, kwargs: Any
    ) -> R:
        substitution = Substitution([(x.original, x) for x in recording.stand_ins])
        given, named = substitution.apply(args), substitution.apply(kwargs)
        token = _scope.recording.set(recording)
        try:
            result: R = self._function(*given, **named)
        finally:
            _scope.recording.reset(token)
            substitution.write_back()
        try:
            if not Arguments((args, kwargs, self._self)).is_same(arguments):
                recording.stop("it changed an argument")
            self._finish(recording, variant, result)
        except Unsupported as error:
            recording.stop(f"it gave back a value of type {error}")
        return cast(R, substitution.restore(result))

    def _finish(self, recording: Recording, variant: _Variant, result: Any) -> None:
        inputs = {id(x): i for i, x in enumerate(recording.stand_ins)}
        made: dict[int, Tensor] = {}
        older: dict[int, Tensor] = {}

        def sort(value: Any) -> None:
            if not isinstance(value, Tensor):
                raise Unsupported(value)
            if id(value) not in inputs:
                (made if recording.has_made(value) else older)[id(value)] = value

        _nests.rebuilt(result, sort)
        program = recording.finish([*made.values(), *older.values()], variant)
        if not program:
            return
        variant.op, others = program
        variant.others = [Same(x) for x in others]
        slots = {number: _Slot(i) for number, i in inputs.items()}
        slots |= {id(x): _Slot(len(inputs) + i) for i, x in enumerate(others)}
        slots |= {number: _Slot(i, returned=True) for i, number in enumerate(made)}
        variant.result = _nests.rebuilt(result, lambda tensor: slots[id(tensor)])

    def _keep(self, variant: _Variant) -> None:
        with self._lock:
            alike = [v for v in self._variants if v.key == variant.key][_MOST_TRIED - 1 :]
            kept = [v for v in self._variants if v not in alike]
            self._variants = [variant, *kept][:_MOST_VARIANTS]
            self.captures += 1

    def _note_replay(self, variant: _Variant) -> None:
        with self._lock:
            if variant in self._variants[1:]:
                self._variants = [variant, *(v for v in self._variants if v is not variant)]
            self._misses = 0
            self.replays += 1


@overload
def capture(function: Callable[P, R], /, *, client: Client | None = None) -> Captured[P, R]: ...
@overload
def capture(*, client: Client | None = None) -> Callable[[Callable[P, R]], Captured[P, R]]: ...
def capture(function: Any = None, /, *, client: Client | None = None) -> Any:
    """Makes a function take one round trip, by replaying the calls that it made before.

    It runs again, and is recorded again, whenever its arguments, the Python state that it can reach
    or a value that it read differ. A replay runs none of its Python. `client` is needed only if the
    function can reach neither a Tensor nor a Client.
    """
    if function is None:
        return functools.partial(capture, client=client)
    return Captured(function, client)
