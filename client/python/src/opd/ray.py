"""Runs models on a Ray cluster. Each node has one daemon, whose weights its workers share.

Note [Who owns a node's daemon]: a Ray actor ends with the process that made it, so no worker may
make the one that holds the daemon. The driver makes one `_Nodes` actor, which makes a `_Node`
actor on each node that asks, and that one's private daemon ends with its process. Both take one
call at a time, which settles every race between workers. Neither reserves a CPU.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

try:
    import ray
    from ray.exceptions import RayActorError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as error:
    raise ImportError("opd.ray needs Ray: install the package with its extra, opd[ray]") from error

from . import _client
from ._errors import Error, FailedPrecondition, NotFound, Unavailable
from ._keeper import Content, Keeper, Stamp
from ._program import Program
from ._tensor import Tensor

__all__ = ["Model", "connect", "init"]

_NAMESPACE = "opd"
_ATTEMPTS = 3  # so that a call which itself ends the daemon fails in the end

T = TypeVar("T")


class _Node:
    def __init__(self, cpus: float, flags: list[str], daemon: str | None) -> None:
        self._keeper = Keeper(cpus, flags, daemon)

    def socket(self) -> str:
        return self._keeper.socket()

    def publish(self, content: Content, stored: list[Any]) -> None:
        """Ray would fetch a reference that was not inside a list, needed or not."""
        self._keeper.publish(content, lambda: ray.get(stored[0]) if stored else content.read())


class _Nodes:
    def __init__(self, flags: list[str], daemon: str | None) -> None:
        self._settings = flags, daemon
        self._nodes: dict[str, Any] = {}

    def node(self, node_id: str) -> Any:
        if node_id not in self._nodes:
            about = next(node for node in ray.nodes() if node["NodeID"] == node_id)
            cpus = about["Resources"].get("CPU", 0)
            self._nodes[node_id] = _actor(_Node, node_id).remote(cpus, *self._settings)
        return self._nodes[node_id]


def _actor(kind: type, node_id: str, **options: Any) -> Any:
    return ray.remote(kind).options(
        num_cpus=0,
        max_restarts=-1,
        max_task_retries=_ATTEMPTS,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        **options,
    )


def _get(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise
    except RayActorError as error:
        raise Unavailable(f"the actor that keeps this node's daemon is gone: {error}") from None


class _Link:
    """What one process knows of its node's daemon, in one job."""

    def __init__(self, job_id: str, node_id: str) -> None:
        self._name, self._node_id = f"nodes-{job_id}", node_id
        self._lock = threading.RLock()
        self._owned: Any = None  # in the driver, the handle that keeps `_Nodes` alive
        self._client: _client.Client | None = None
        self._programs: dict[Content, tuple[Stamp, Program]] = {}

    def begin(self, flags: list[str], daemon: str | None) -> bool:
        """False if the job has begun already."""
        with self._lock:
            if self._nodes():
                return False
            if ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
                raise FailedPrecondition(
                    "the job's driver must call opd.ray.init(), or make a Model, before any worker "
                    "uses opd.ray; else the daemons would end with that worker"
                )
            nodes = _actor(_Nodes, self._node_id, name=self._name, namespace=_NAMESPACE)
            self._owned = nodes.remote(flags, daemon)
            return True

    def connect(self) -> _client.Client:
        return _client.connect(_get(self._node().socket.remote()))

    def program(self, content: Content, stored: list[Any]) -> Program:
        stamp = content.stamp()
        with self._lock:
            if (known := self._programs.get(content)) and known[0] == stamp:
                return known[1]
            _get(self._node().publish.remote(content, stored))
            self._client = self._client or self.connect()
            program = self._client.program(content.name)
            self._programs[content] = stamp, program
            return program

    def persist(self, attempt: Callable[[], T]) -> T:
        """Tries again if the daemon has gone, or a model has gone from it."""
        for _ in range(_ATTEMPTS - 1):
            try:
                return attempt()
            except (Unavailable, NotFound):
                with self._lock:  # the client closes once no other thread is using it
                    self._client, self._programs = None, {}
        return attempt()

    def _nodes(self) -> Any:
        try:
            return self._owned or ray.get_actor(self._name, _NAMESPACE)
        except ValueError:
            return None

    def _node(self) -> Any:
        self.begin([], None)
        return _get(self._nodes().node.remote(self._node_id))


_links = functools.lru_cache(maxsize=1)(_Link)
_links_lock = threading.Lock()


def _link() -> _Link:
    if not ray.is_initialized():
        raise FailedPrecondition("call ray.init() before using opd.ray")
    context = ray.get_runtime_context()
    with _links_lock:
        return _links(context.get_job_id(), context.get_node_id())


def init(*flags: object, daemon: str | os.PathLike[str] | None = None) -> None:
    """Sets what this job's daemons start with, as for `opd.start`. It starts none.

    Call it in the driver, before the rest of this module, or not at all.
    """
    if not _link().begin(list(map(str, flags)), None if daemon is None else os.fspath(daemon)):
        raise FailedPrecondition("opd.ray.init() must come once, before any other use of opd.ray")


def connect() -> _client.Client:
    """A new client of this node's daemon, which is started if need be."""
    link = _link()
    return link.persist(link.connect)


class Model:
    """A model file that any worker can call. Make it in the driver, and pass it to them.

    `source` is a path that the driver and every node can read, or the file's bytes, which go
    through Ray's object store. Each node loads it at its first call there. Once the file at a
    path has changed, calls fail with FailedPrecondition: no job mixes two versions.
    """

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        self._content = Content.of(source)
        _link().begin([], None)
        self._stored = [ray.put(source)] if isinstance(source, bytes) else []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """As a `Program`, but tensors come back as NumPy arrays. If the daemon dies, the call is
        made again in a new one."""
        link = _link()
        return link.persist(
            lambda: _fetched(link.program(self._content, self._stored)(*args, **kwargs))
        )

    def __repr__(self) -> str:
        return f"<opd.ray.Model {self._content.name} of {self._content.path or 'bytes'}>"


def _fetched(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return type(result)(map(_fetched, result))
    return result.numpy() if isinstance(result, Tensor) else result
