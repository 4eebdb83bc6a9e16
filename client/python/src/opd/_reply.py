"""The answer to a request, and how a thread sleeps until it comes."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from . import _errors
from ._errors import DeadlineExceeded

sleepers: set[int] = set()
"""The threads that are asleep until a reply comes, on any connection."""


class Reply:
    """The answer to a request, once `done`."""

    __slots__ = (
        "__weakref__",
        "among",
        "call",
        "done",
        "error",
        "on_result",
        "patience",
        "value",
        "wake",
    )

    def __init__(self, on_result: Callable[[Reply], object] | None, patience: float | None) -> None:
        self.call = 0  # the id of its request, if that runs an operator
        self.among = 1  # how many requests its caller has in flight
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

    def sleep(self) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        self.wake = lambda: alarm.put(None)
        try:
            sleepers.add(threading.get_ident())
            with contextlib.suppress(Empty):
                if not self.done:
                    alarm.get(timeout=self.patience)
        finally:
            sleepers.discard(threading.get_ident())
