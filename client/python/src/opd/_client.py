"""The package's front: connecting, and all that a client can do."""

from __future__ import annotations

import asyncio
import functools
import math
import operator
import os
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, Self

from . import _scope
from ._arrays import Array, dtype_name
from ._connection import Connection
from ._daemon import PrivateDaemon, default_socket
from ._dial import Token, silent, token_for
from ._errors import FailedPrecondition, InvalidArgument
from ._host import Host
from ._keys import KeySet
from ._ops import Ops
from ._program import Programs
from ._registrar import Registrar, check_names
from ._reply import Reply
from ._session import Session
from ._steps import Steps, T, run_async
from ._tensor import Tensor
from ._watch import Watch

_GREETING_SECONDS = 10
_GLANCE_SECONDS = 0.002


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    token_file: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Client:
    """Connects to the daemon at `socket`; by default, where the daemon listens by default.

    "tcp://HOST:PORT" needs the token in `token_file`, else in $OPD_TOKEN_FILE. The daemon has
    `timeout` seconds to answer, else 10.
    """
    if timeout is not None and not 0 < timeout < math.inf:
        raise InvalidArgument(f"timeout: expected seconds above 0, or None, got {timeout}")
    address = default_socket() if socket is None else os.fspath(socket)
    token = token_for(address, token_file)
    deadline = time.monotonic() + (timeout or _GREETING_SECONDS)
    return Client(Connection(address, deadline), token=token)


def start(*flags: object, daemon: str | os.PathLike[str] | None = None) -> Client:
    """Runs a private daemon with these command-line flags, and connects to it.

    The program is `daemon`, else $OPD_DAEMON, else the one that this package carries, else `opd`
    on PATH. It ends with the client, or with this process, however that ends.
    """
    private = PrivateDaemon(daemon, flags)
    try:
        return Client(private.connect(), private)
    except BaseException:
        private.stop()
        raise


def _greet(connection: Connection, token: Token | None) -> Session:
    def new_reply() -> Reply:
        return Reply(None, max(0, connection.deadline - time.monotonic()))

    def result(reply: Reply) -> Any:
        connection.wait(reply)
        if not reply.done:
            raise silent(connection.path)
        return reply.result()

    try:
        if token:
            result(connection.authenticate(token, new_reply()))
        return Session(connection, result(connection.request("info", {}, new_reply())))
    except BaseException:
        connection.close()
        raise


def _end(connection: Connection, daemon: PrivateDaemon | None) -> None:
    connection.close()
    if daemon:
        daemon.stop()


def _call(session: Session, op: str, /, *args: Any, **kwargs: Any) -> Any:
    return session.run(session.call(op, args, kwargs))


def _ask(session: Session, method: str, **fields: Any) -> Any:
    return session.run(session.ask(method, **fields))


class Client(Registrar, Programs):
    """A connection to the daemon, from `connect` or `start`. Any thread may use it."""

    ops: Ops
    """`ops.aten.add(x, y)` calls an operator, and `ops()` lists them all."""
    aio: AsyncClient
    """The same client, for coroutines."""
    socket: str
    """The path or address that it is connected to."""
    pid: int | None
    """The process id of its private daemon, if it has one."""

    def __init__(
        self,
        connection: Connection,
        daemon: PrivateDaemon | None = None,
        token: Token | None = None,
    ) -> None:
        self._connection = connection
        self._daemon = daemon
        self._session = session = _greet(connection, token)
        self._host = Host(connection)
        # Threads and exit handlers may use the client to the last, and the system tidies up then.
        weakref.finalize(session, _end, connection, daemon).atexit = False
        self.ops = Ops(functools.partial(_call, session), functools.partial(_ask, session, "ops"))
        self.aio = AsyncClient(session, self.ops)
        self.socket = connection.path
        self.pid = daemon.process.pid if daemon else None

    def close(self) -> None:
        """Ends the client's tensors, its registrations and its private daemon, if any."""
        _end(self._connection, self._daemon)
        self._session.segments.drop_buffers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<opd.Client of {self.socket}{', ended' if self._connection.failure else ''}>"

    # The daemon

    def info(self) -> dict[str, Any]:
        """Its version, protocol, CPU capability, threads and limits."""
        return dict(_ask(self._session, "info"))

    def stats(self) -> dict[str, Any]:
        """Its counts of what clients hold, and in `fallbacks`, of the calls that took one."""
        return dict(_ask(self._session, "stats"))

    def schema(self, op: str, key: str | None = None) -> str:
        """With the key "BatchRule", that of the operator's batching rules."""
        return str(_ask(self._session, "schema", op=op, key=key))

    def table(self, op: str) -> dict[str, dict[str, Any]]:
        """For each key, the `kind` of what would run and its `registration`."""
        return dict(_ask(self._session, "table", op=op))

    def layers(self) -> list[dict[str, Any]]:
        """The daemon's keys, backends and modes, with their owners, from the highest down."""
        return list(_ask(self._session, "layers"))

    def explain(self, op: str, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """What `call` would do here: its `keys`, those `masked`, and its `kernels`. None runs."""
        return dict(self._session.run(self._session.explain(op, args, kwargs)))

    def watch(
        self,
        *,
        op: str | None = None,
        key: str | None = None,
        pid: int | None = None,
        depth: int | None = None,
        min_ns: int | None = None,
        errors: bool = False,
    ) -> Watch:
        """Begins to record those calls of all clients that pass every filter given."""
        filters = {"op": op, "key": key, "pid": pid, "depth": depth, "min_ns": min_ns}
        number = self._host.add(self._session, "watch", filters | {"errors": errors}, None)
        return Watch(self._session, self._host, number)

    # Calls

    def manual_seed(self, seed: int) -> None:
        """Restarts this client's random generator. Only the seed's low 64 bits count."""
        _ask(self._session, "seed", seed=(operator.index(seed) + 2**63) % 2**64 - 2**63)

    def tensor(
        self, data: Any, dtype: Any = None, device: str | None = None, *, share: bool = False
    ) -> Tensor:
        """Copies an array, a DLPack tensor, nested lists or a number into the daemon.

        With `share`, `data` is a shared array, and the tensor is the same memory.
        """
        return self._session.run(self._session.tensor(data, dtype, device, share))

    def shared_array(self, shape: int | Iterable[int], dtype: Any = "float32") -> Array:
        """An array of zeros that the daemon can reach. Calls read and write it, and its views,
        where it lies. It outlives the client. There is none over TCP."""
        return self._session.run(self._session.shared_array(shape, dtype))

    def call(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls an operator by name. Gives None, its one result, or a tuple of several."""
        return _call(self._session, op, *args, **kwargs)

    def include(self, *keys: str | Iterable[str]) -> AbstractContextManager[None]:
        """Adds keys to the calls in a `with` block, even if an outer block excludes them."""
        added = KeySet(*keys)
        return _scope.changed(
            self._connection,
            lambda outer: {"include": added | (outer.include or ()), **outer.lifting(added)},
        )

    def exclude(self, *keys: str | Iterable[str]) -> AbstractContextManager[None]:
        """Takes keys from the calls in a `with` block."""
        added = KeySet(*keys)
        return _scope.changed(
            self._connection, lambda outer: {"exclude": added | (outer.exclude or ())}
        )

    def mode(self, name: str) -> AbstractContextManager[None]:
        """Puts the calls in a `with` block under the mode that some client hosts as `name`."""
        check_names(name=name)
        return _scope.changed(
            self._connection,
            lambda outer: {"modes": (*outer.modes, name), **outer.lifting("Python")},
        )

    def autocast(self, dtype: Any = "bfloat16") -> AbstractContextManager[None]:
        """Runs products and the like in bfloat16 or float16, in a `with` block. None stops it."""
        if dtype is None:
            return self.exclude("AutocastCPU")
        name = dtype_name(dtype)
        if name not in ("bfloat16", "float16"):
            raise InvalidArgument(f"autocast: expected bfloat16, float16 or None, got {name}")
        return _scope.changed(
            self._connection, lambda outer: {"autocast": name, **outer.lifting("AutocastCPU")}
        )

    def timeout(self, seconds: float | None) -> AbstractContextManager[None]:
        """Gives each request in a `with` block this long, or no limit."""
        if seconds is not None and not 0 <= seconds < math.inf:
            raise InvalidArgument(f"timeout: expected seconds from 0 up, or None, got {seconds}")
        return _scope.changed(self._connection, lambda _: {"timeout": seconds})

    def stream(self, number: int) -> AbstractContextManager[None]:
        """Puts the requests in a `with` block on one stream, where each waits for those before it.
        Otherwise the requests of different threads and tasks don't wait for each other."""
        return _scope.changed(self._connection, lambda _: {"stream": number})

    def finish_kernels(self) -> None:
        """Waits until none of this client's kernels is running. To leave without failing another's
        call, remove the registrations, call this, and then close."""
        connection = self._connection
        if _scope.current(connection).frame:
            raise FailedPrecondition("finish_kernels() in a kernel would wait for itself")
        while True:
            was_idle = not connection.unanswered
            _ask(self._session, "info")  # so that the daemon has read every answer
            if was_idle and not connection.unanswered:
                return
            time.sleep(_GLANCE_SECONDS)

    def serve_forever(self) -> None:
        """Waits while kernels are served. Returns on `close`, and raises Unavailable once the
        daemon has gone. One that is stopping is served until then."""
        self._connection.join()
        if not self._connection.closed_here:
            self._connection.check()


class AsyncClient:
    """What takes time in a Client, as coroutines. Cancelling one stops its call, unless that has
    begun to write a tensor, and frees any results."""

    def __init__(self, session: Session, ops: Ops) -> None:
        self._session = session
        # A request in flight takes a stream, so a large `gather` has to take turns.
        self._most_in_flight = max(1, session.limits["max_streams"] // 8)
        self._thread = threading.local()
        self._names = ops

    @property
    def ops(self) -> Ops:
        """`await ops.aten.add(x, y)`."""
        return Ops(self.call, self._names)

    async def _run(self, steps: Steps[T]) -> T:
        connection = self._session.connection
        scope = _scope.current(connection)
        if scope.frame:  # those who have a turn may be waiting for this
            return await run_async(connection, steps)
        loop = asyncio.get_running_loop()
        if getattr(self._thread, "loop", None) is not loop:
            self._thread.loop, self._thread.turns = loop, asyncio.Semaphore(self._most_in_flight)
            self._thread.streams = weakref.WeakValueDictionary()
        # In a stream, the steps of one coroutine must all come before those of the next.
        order: AbstractAsyncContextManager[object] = nullcontext()
        if scope.stream is not None:
            order = self._thread.streams.setdefault(scope.stream, asyncio.Lock())
        async with order, self._thread.turns:
            return await run_async(connection, steps)

    async def call(self, op: str, /, *args: Any, **kwargs: Any) -> Any:
        return await self._run(self._session.call(op, args, kwargs))

    async def tensor(
        self, data: Any, dtype: Any = None, device: str | None = None, *, share: bool = False
    ) -> Tensor:
        return await self._run(self._session.tensor(data, dtype, device, share))

    async def shared_array(self, shape: int | Iterable[int], dtype: Any = "float32") -> Array:
        return await self._run(self._session.shared_array(shape, dtype))

    async def numpy(self, tensor: Tensor) -> Array:
        return (await self._run(self._session.share(tensor))).typed()

    async def write(self, tensor: Tensor, data: Any) -> None:
        await self._run(self._session.write(tensor, data))
