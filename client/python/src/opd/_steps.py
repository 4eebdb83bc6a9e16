"""Work that takes one request or several, written once for both threads and asyncio.

Such work is a generator that yields each Reply it needs. `run` blocks on them; `run_async` awaits.
"""

import asyncio
import contextlib
from collections.abc import Generator, Sequence
from typing import TypeVar

from ._connection import Connection
from ._reply import Reply

T = TypeVar("T")
Steps = Generator[Reply, None, T]

_MOST_TOGETHER = 8  # each takes a stream, of which a connection has only so many


def run(connection: Connection, steps: Steps[T]) -> T:
    try:
        while True:
            reply = next(steps)
            try:
                connection.wait(reply)
            finally:
                connection.abandon(reply)
                del reply  # a traceback must not keep its handles alive
    except StopIteration as end:
        result: T = end.value
        return result


def run_together(connection: Connection, jobs: Sequence[Steps[T]]) -> list[T]:
    """Overlaps the round trips of jobs that don't depend on each other."""
    results: dict[int, T] = {}
    waiting: dict[int, Reply] = {}

    def advance(index: int) -> None:
        try:
            waiting[index] = next(jobs[index])
        except StopIteration as end:
            results[index] = end.value

    try:
        started = 0
        while len(results) < len(jobs):
            while started < len(jobs) and len(waiting) < _MOST_TOGETHER:
                advance(started)
                started += 1
            if waiting:
                oldest = next(iter(waiting))
                waiting[oldest].among = len(waiting)
                connection.wait(waiting[oldest])
                connection.abandon(waiting.pop(oldest))
                advance(oldest)
    finally:
        while waiting:
            connection.abandon(waiting.popitem()[1])
        for job in jobs:
            job.close()  # a traceback must not keep its handles alive
    return [results[index] for index in range(len(jobs))]


async def run_async(connection: Connection, steps: Steps[T]) -> T:
    try:
        while True:
            await _arrival(connection, next(steps))
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()  # a cancelled task's traceback must not keep handles alive


async def _arrival(connection: Connection, reply: Reply) -> None:
    loop = asyncio.get_running_loop()
    arrived = asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(arrived.set)

    reply.wake = wake
    connection.watch()
    try:
        if reply.done:
            await asyncio.sleep(0)
        else:
            async with asyncio.timeout(reply.patience):
                await arrived.wait()
    except TimeoutError:
        pass  # Reply.result reports it
    finally:
        connection.abandon(reply)
        del reply
