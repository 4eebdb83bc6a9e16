"""A client's registrations, and the serving of its kernels."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from . import _schema, _scope
from ._connection import Connection
from ._errors import Error, Internal, InvalidArgument, NotFound, ResourceExhausted, Unknown
from ._frame import Frame
from ._keys import DEVICES
from ._lease import Lease, id_in
from ._parcel import Parcel
from ._reply import Reply
from ._session import Session
from ._wire import Fields
from ._workers import Home, Workers, await_result, current_home

Kernel = Callable[[Frame], Any]

_PACKAGE = Path(__file__).parent
_ERROR_CHARACTERS = 8192  # the daemon keeps the two ends of a longer text


@dataclasses.dataclass(frozen=True)
class _Entry:
    session: Session  # which must not be collected while it has a registration
    kernel: Kernel | None
    home: Home | None
    holds_operator: bool
    signatures: dict[str, _schema.Signature] = dataclasses.field(default_factory=dict)

    def signature(self, invoke: Fields) -> _schema.Signature:
        op, key = invoke["op"], "BatchRule" if invoke["key"] == "BatchRule" else None
        if known := self.signatures.get(op):
            return known
        # A daemon that is stopping answers only what is asked for a frame.
        asking = self.session.ask("schema", op=op, key=key, parent=invoke["frame"])
        signature = _schema.parse(self.session.run(asking))
        if self.holds_operator or op.startswith("aten::"):  # any other may be defined anew
            self.signatures[op] = signature
        return signature


class Registration:
    """What a client has added to the daemon. It lasts until `remove`, the end of its `with`
    block or the end of its client, whether or not this object is kept."""

    def __init__(self, host: Host, number: int, function: Callable[..., Any] | None) -> None:
        self.id = number
        self._host = host
        self._function = function
        self._parts: list[Registration] = []  # which the daemon ends with it

    def remove(self) -> None:
        """Does nothing the second time, or once the client has ended."""
        self._host.remove(self.id)
        for part in self._parts:
            self._host.forget(part.id)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the kernel's function here, so that a decorated function can still be called."""
        if self._function is None:
            raise TypeError("this registration has no function")
        return self._function(*args, **kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return f"<opd.Registration {self.id}>"


class Host:
    """Its workers keep it, and so its entries, alive until the connection ends."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._entries: dict[int, _Entry] = {}
        self._starting = threading.Lock()

    def add(self, session: Session, method: str, fields: Fields, kernel: Kernel | None) -> Any:
        """Gives the result: a registration's id, or a map that has one."""
        connection = self._connection
        connection.check()
        with self._starting:
            if not connection.serving:
                Workers(connection.invokes, self._serve, self._refuse, self._entries.clear)
                connection.serving = True
        holds_operator = fields.get("op") is not None and "mode" not in fields
        entry = _Entry(session, kernel, current_home(), holds_operator)
        lease = Lease(connection)

        def install(reply: Reply) -> None:  # at once, since the next message may invoke it
            self._entries[id_in(reply)] = entry
            lease.take(reply)
            if lease.ended:
                self.forget(id_in(reply))

        try:
            return session.run(_scope.ask(connection, method, fields, install))
        except BaseException:
            lease.end()
            if lease.id is not None:
                self.forget(lease.id)
            raise

    def remove(self, number: int) -> None:
        if entry := self._entries.get(number):
            try:
                entry.session.run(entry.session.ask("unregister", registration=number))
            except Error as error:
                if not self._connection.failure and not isinstance(error, NotFound):
                    raise
            self.forget(number)

    def forget(self, number: int) -> None:
        self._entries.pop(number, None)

    def _refuse(self, message: list[Any]) -> None:
        why = "the kernel's process cannot start another thread"
        self._connection.answer(message[1], (ResourceExhausted.code, why), None)

    def _serve(self, message: list[Any]) -> None:
        _, number, _, [invoke] = message
        entry = self._entries.get(invoke["registration"])
        if entry is None:
            self._connection.answer(number, None, {"redispatch": True})
            return
        try:
            self._run(entry, number, invoke)
        except BaseException as error:
            code = error.code if isinstance(error, Error) else Unknown.code
            self._connection.answer(number, (code, _report(error)), None)

    def _run(self, entry: _Entry, number: int, invoke: Fields) -> None:
        assert entry.kernel
        session = entry.session
        signature = entry.signature(invoke)
        frame = Frame(session, invoke, signature)
        with contextlib.ExitStack() as stack:
            stack.callback(frame._end)
            stack.enter_context(_scope.changed(self._connection, lambda _: {"frame": frame}))
            result = entry.kernel(frame)
            if inspect.isawaitable(result):
                result = await_result(result, entry.home)
            parcel = Parcel(session, _device_of_results(frame))
            try:
                results = parcel.add(_results(result, signature.returns_tensor))
            except InvalidArgument as error:
                raise Internal(f"the kernel's result: {error}") from None
            session.run(frame._push())
            session.run(parcel.upload())
        self._connection.answer(number, None, results)


def _results(result: Any, returns_tensor: list[bool]) -> list[Any]:
    count = len(returns_tensor)
    values = [result] if count == 1 else [] if result is None else result
    if not isinstance(values, list | tuple) or len(values) != count:
        expected = f"a tuple of {count} results" if count else "None"
        got = f"{len(values)}" if isinstance(result, list | tuple) else type(result).__name__
        raise Internal(f"the kernel must return {expected}, and gave {got}")
    return [_as_returned(*pair) for pair in zip(values, returns_tensor, strict=True)]


def _as_returned(value: Any, is_tensor: bool) -> Any:
    """NumPy blurs numbers and arrays with no dimensions, so the schema decides."""
    if isinstance(value, list | tuple):
        return [_as_returned(item, is_tensor) for item in value]
    if is_tensor:
        return np.asarray(value) if isinstance(value, np.generic) else value
    return value.tolist() if hasattr(value, "tolist") else value


def _device_of_results(frame: Frame) -> str:
    """Where the arrays that a kernel returns belong: on the backend that the call is for."""
    backends = [key.lower() for key in frame._keys if key.lower() in DEVICES]
    asked = frame.kwargs.get("device")
    return asked if isinstance(asked, str) and asked in DEVICES else ["cpu", *backends][-1]


def _report(error: BaseException) -> str:
    """The traceback, without this package's part in it."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [entry for entry in report.stack if Path(entry.filename).parent != _PACKAGE]
    text = "".join(report.format()).rstrip().encode(errors="backslashreplace").decode()
    half = _ERROR_CHARACTERS // 2
    return text if len(text) <= _ERROR_CHARACTERS else text[:half] + text[-half:]
