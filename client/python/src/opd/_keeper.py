"""Keeps a daemon running, with models published in it, for other processes to call.

This is the part of `opd.ray` that runs once on each node. It needs no Ray.

Note [Models are named by content]: a model is published under the digest of its bytes, and the
bytes that are hashed are those that are sent. So a name stands for the same weights on every
node and after every restart, and equal models share one copy.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ._client import Client, start
from ._errors import Error, FailedPrecondition, InvalidArgument, NotFound, Unavailable

Stamp = tuple[int, ...]
"""Differs once a file has been written or replaced."""


class Content(NamedTuple):
    """What a model file held when it was first read."""

    digest: str
    path: str | None  # None for one that came as bytes

    @staticmethod
    def of(source: str | os.PathLike[str] | bytes) -> "Content":
        if isinstance(source, bytes):
            return Content(hashlib.sha256(source).hexdigest(), None)
        path = Path(source).absolute()  # links stay, so that turning one is a change
        with _reading(path), path.open("rb") as file:
            return Content(hashlib.file_digest(file, "sha256").hexdigest(), str(path))

    @property
    def name(self) -> str:
        return f"model_{self.digest[:32]}"

    def stamp(self) -> Stamp:
        if self.path is None:
            return ()
        with _reading(self.path):
            about = Path(self.path).stat()
        return about.st_dev, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns

    def read(self) -> bytes:
        assert self.path
        with _reading(self.path):
            data = Path(self.path).read_bytes()
        if Content.of(data).digest != self.digest:
            raise FailedPrecondition(
                f"{self.path} on {os.uname().nodename} is not what it was when this Model was "
                "made; if it was meant to change, make a new Model"
            )
        return data


@contextlib.contextmanager
def _reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidArgument
        raise kind(f"cannot read {path} on {os.uname().nodename}: {error.strerror}") from None


class Keeper:
    """For one thread. Its daemon ends with this process, however that ends."""

    def __init__(self, cpus: float, flags: Sequence[str], daemon: str | None) -> None:
        self._cpus, self._flags, self._daemon = cpus, flags, daemon
        self._client: Client | None = None
        self._published: dict[Content, Stamp] = {}

    def socket(self) -> str:
        """Starts the daemon, unless it is running."""
        return self._running().socket

    def publish(self, content: Content, fetch: Callable[[], bytes]) -> None:
        """Calls `fetch` only if the daemon lacks the model, or its file may have changed."""
        client, stamp = self._running(), content.stamp()
        present = {program["name"] for program in client.programs()}
        if content.name in present and self._published.get(content) == stamp:
            return
        data = fetch()
        for name in self._supersede(content) & present:
            client.unpublish(name)
        if content.name not in present:
            try:
                client.publish(content.name, data)
            except Error as error:
                raise type(error)(f"{content.path or 'the bytes of a Model'}: {error}") from None
        self._published[content] = stamp

    def _supersede(self, content: Content) -> set[str]:
        """Forgets what the file held before. Gives the names that are now of no use."""
        earlier = [old for old in self._published if content.path and old.path == content.path]
        for old in earlier:
            del self._published[old]
        return {old.name for old in earlier} - {kept.name for kept in (content, *self._published)}

    def _running(self) -> Client:
        if self._client:
            with contextlib.suppress(Unavailable):
                self._client.info()
                return self._client
            self._client.close()
        self._client = start(*self._defaults(), *self._flags, daemon=self._daemon)
        return self._client

    def _defaults(self) -> list[str]:
        """The daemon works on the CPUs that its waiting callers have reserved, so it takes no
        more than the node has to give, and never spins on one that a caller could use."""
        threads = max(1, min(int(self._cpus), len(os.sched_getaffinity(0))))
        return ["--threads", str(threads), "--poll-us", "0"]
