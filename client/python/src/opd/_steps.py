"""Work that takes one request or several, written once for both threads and asyncio.

Such work is a generator that yields each Reply it needs. `run` blocks on them; `run_async` awaits.
"""

import asyncio
import contextlib
from collections.abc import Generator
from typing import TypeVar

from ._connection import Connection
from ._reply import Reply

T = TypeVar("T")
Steps = Generator[Reply, None, T]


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
