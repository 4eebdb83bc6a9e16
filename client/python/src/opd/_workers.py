"""Where kernels run. Each running kernel has a thread, since it may be waiting for another."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple

from ._reply import sleepers
from ._steps import T

_MOST_IDLE = 8
_GLANCE_SECONDS = 0.005


class Workers(Generic[T]):
    """Serves `jobs` until one is None. The last idle worker starts another before it gets busy, so
    queuing a job takes no more than a `put`. If no thread can be started, the job is refused."""

    def __init__(
        self,
        jobs: SimpleQueue[T | None],
        serve: Callable[[T], None],
        refuse: Callable[[T], None],
        finish: Callable[[], None],
    ) -> None:
        self._jobs, self._serve, self._refuse, self._finish = jobs, serve, refuse, finish
        self._lock = threading.Lock()
        self._idle = 0
        self._add()

    def _add(self) -> None:
        threading.Thread(target=self._work, name="opd-kernel", daemon=True).start()
        self._idle += 1

    def _work(self) -> None:
        while (job := self._jobs.get()) is not None:
            action = self._serve
            with self._lock:
                self._idle -= 1
                try:
                    if self._idle <= 0:
                        self._add()
                except RuntimeError:
                    action = self._refuse
            contextvars.Context().run(action, job)
            del job
            with self._lock:
                if self._idle >= _MOST_IDLE:
                    return
                self._idle += 1
        self._jobs.put(None)
        self._finish()


class Home(NamedTuple):
    """The event loop that a kernel was registered from."""

    loop: asyncio.AbstractEventLoop
    thread: int


def current_home() -> Home | None:
    try:
        return Home(asyncio.get_running_loop(), threading.get_ident())
    except RuntimeError:
        return None


def await_result(awaitable: Awaitable[T], home: Home | None) -> T:
    """Awaits on the home loop, whose queues and locks the kernel may use. If that loop has stopped,
    or is stuck in a blocking call that may well be waiting for this kernel, it uses a new one."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    taken = threading.Lock()

    async def attempt() -> None:
        if taken.acquire(blocking=False):
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:
                outcome.set_exception(error)

    tasks: list[asyncio.Task[Any]] = []  # a loop holds its tasks weakly
    if home:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            home.loop.call_soon_threadsafe(lambda: tasks.append(asyncio.create_task(attempt())))
        while home.loop.is_running() and not taken.locked():
            concurrent.futures.wait([outcome], _GLANCE_SECONDS)
            if home.thread in sleepers:
                break
    if not taken.locked():
        asyncio.run(attempt())
    return outcome.result()
