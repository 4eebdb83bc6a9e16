"""Modes: handlers that see the calls in a `with` block."""

from __future__ import annotations

import contextlib
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from ._client import Client
from ._frame import Frame
from ._host import Kernel, Registration
from ._registrar import check_names

Method = TypeVar("Method", bound=Callable[..., Any])

# The open `with` blocks of this thread or task. One mode may be in many, so it cannot keep them.
_blocks: ContextVar[tuple[contextlib.ExitStack, ...]] = ContextVar("opd modes", default=())


def handles(op: str, /, *more: str) -> Callable[[Method], Method]:
    """Makes a method of a Mode its handler for these overloads. It takes the Frame."""
    for name in op, *more:
        check_names(op=name)

    def mark(method: Method) -> Method:
        vars(method)["_opd_handles"] = (*vars(method).get("_opd_handles", ()), op, *more)
        return method

    return mark


class Mode:
    """Sees the calls that `client` makes in a `with` block, and those nested in them.

    A subclass overrides `dispatch`, marks methods with `handles`, or both. Handlers run as kernels
    do, on threads of their own, and the mode does not see their calls.
    """

    def __init__(self, client: Client) -> None:
        self.client = client
        self.__lock = threading.RLock()
        self.__blocks = 0  # open in all threads, which share one registration
        self.__shared: tuple[str, Registration] | None = None

    def dispatch(self, frame: Frame) -> Any:
        """Handles each operator that no other method does. Unless it is overridden, the daemon
        passes those on by itself."""
        return frame.redispatch()

    def host(self, name: str) -> Registration:
        """Offers the mode to every client, which enters it with `client.mode(name)`."""
        check_names(name=name)
        mode = self.client._add("create_mode", name=name)
        try:
            for op, label, handler in self.__handlers():
                fields = {"op": op, "key": "Python", "mode": name, "name": label, "data": False}
                mode._parts.append(self.client._register(handler, handler, **fields))
        except BaseException:
            mode.remove()
            raise
        return mode

    def __handlers(self) -> Iterator[tuple[str | None, str, Kernel]]:
        marks = {  # an override inherits the marks of the method that it replaces
            name: (f"{cls.__name__}.{name}", member._opd_handles)
            for cls in reversed(type(self).__mro__)
            for name, member in vars(cls).items()
            if "_opd_handles" in getattr(member, "__dict__", ())
        }
        for name, (label, ops) in marks.items():
            for op in ops:
                yield op, label, getattr(self, name)
        if type(self).dispatch is not Mode.dispatch:
            yield None, f"{type(self).__name__}.dispatch", self.dispatch

    @contextlib.contextmanager
    def __hosted(self) -> Iterator[str]:
        with self.__lock:
            if self.__shared is None:
                stem = re.sub(r"[^A-Za-z]", "", type(self).__name__)[:40] or "Mode"
                name = f"{stem}-{secrets.token_hex(8)}"
                self.__shared = name, self.host(name)
            name, registration = self.__shared
            self.__blocks += 1
        try:
            yield name
        finally:
            with self.__lock:
                self.__blocks -= 1
                if not self.__blocks:
                    self.__shared = None
                    with self.client.timeout(None):
                        registration.remove()

    def __enter__(self) -> Self:
        if not hasattr(self, "_Mode__lock"):
            raise TypeError(f"{type(self).__name__}.__init__ must call super().__init__(client)")
        with contextlib.ExitStack() as block:
            name = block.enter_context(self.__hosted())
            block.enter_context(self.client.mode(name))
            _blocks.set((*_blocks.get(), block.pop_all()))
        return self

    def __exit__(self, *_: object) -> None:
        *outer, block = _blocks.get()
        _blocks.set(tuple(outer))
        block.close()
