"""Two daemons behind docker/haproxy-replicas.cfg, and stateless load for them."""

import contextlib
import itertools
import secrets
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import safetensors.numpy

from harness.daemon import Daemon, build_folder
from harness.grpc_peer import bearer, fill, messages, open_channel, plain
from harness.haproxy import haproxy
from harness.peer import PATIENCE, Tcp
from harness.tensors import array, tensor

CONFIG = "haproxy-replicas.cfg"
DOUBLE = """program(Tensor x) -> Tensor
  %w = weight "w"
  %y = call aten::mul.Tensor(%x, %w)
  return %y
"""


def await_true(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Caller:
    """Unary calls with no session, on one connection. It retries none, so every loss shows."""

    def __init__(self, at: Tcp) -> None:
        self.channel = open_channel(at, ("grpc.enable_retries", 0))
        self._bearer = bearer(at)

    def ask(self, method: str, **fields: Any) -> Any:
        request = fill(getattr(messages(), f"{method}Request")(), fields).SerializeToString()
        call: Any = self.channel.unary_unary(f"/opd.v1.Dispatcher/{method}")
        answer = call(request, PATIENCE, self._bearer)
        return plain(getattr(messages(), f"{method}Response").FromString(answer))

    def model(self, x: Any) -> Any:
        return array(self.ask("Call", op="program::model", args=[tensor(x)])[0])

    def replica(self) -> int:
        """The port of the one that this call went to."""
        return int(self.ask("Info")["tcp"].rpartition(":")[2])


class Replicas(contextlib.ExitStack):
    """Each publishes `program`, with the one weight `w`, as program::model."""

    def __init__(
        self, *flags: object, program: str = DOUBLE, w: Any = 2, opd: Path | None = None
    ) -> None:
        super().__init__()
        self.daemons: dict[int, Daemon] = {}
        self._opd = opd
        self._token = secrets.token_hex(16)
        try:
            self._flags = ("--threads=1", f"--model=model={self._save(program, w)}", *flags)
            self.ports = [self._hold_port(), self._hold_port()]
            self.callback(self._kill)
            for index in 0, 1:
                self.start(index)
            self.at = self.add_proxy()
            self._probe = self.caller()
        except BaseException:
            self.close()
            raise

    def _save(self, program: str, w: Any) -> Path:
        path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="opd-")), "model")
        path.write_text(program)
        code = subprocess.check_output([build_folder() / "opctl", "asm", path])
        parts: dict[str, Any] = {
            "opd.program": np.frombuffer(code, np.uint8),
            "w": np.array(w, np.float32),
        }
        path.write_bytes(safetensors.numpy.save(parts))
        return path

    def _hold_port(self) -> int:
        """Bound but not listening, so that nothing else takes it while its replica is away."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])

    def _kill(self) -> None:
        for daemon in self.daemons.values():
            daemon.kill()

    def add_proxy(self, config: Path | str = CONFIG, **variables: object) -> Tcp:
        where = {f"OPD_REPLICA_{n}": f"127.0.0.1:{port}" for n, port in enumerate(self.ports, 1)}
        port = self.enter_context(haproxy(config, "OPD_PROXY", **where, **variables))
        return Tcp("127.0.0.1", port, self._token)

    def caller(self) -> Caller:
        caller = Caller(self.at)
        self.callback(caller.channel.close)
        return caller

    def start(self, index: int) -> None:
        self.daemons[index] = Daemon(
            *self._flags, tcp=str(self.ports[index]), token=self._token, opd=self._opd
        )

    def rejoin(self, index: int) -> None:
        """Starts one again, and waits until the proxy sends it calls."""
        self.start(index)
        await_true(lambda: self._probe.replica() == self.ports[index])


@contextlib.contextmanager
def load(jobs: Sequence[Callable[[], bool]]) -> Iterator[Callable[[], Counter[str]]]:
    """Repeats each job on a thread. Gives a way to count outcomes: right, wrong, or an error."""
    over = threading.Event()
    tallies: list[list[str]] = [[] for _ in jobs]

    def repeat(job: Callable[[], bool], tally: list[str]) -> None:
        while not over.is_set():
            try:
                tally.append("right" if job() else "wrong")
            except grpc.RpcError as error:
                tally.append(f"{error.code().name}: {error.details()}")
            except Exception as error:
                tally.append(repr(error))

    threads = [
        threading.Thread(target=repeat, args=each) for each in zip(jobs, tallies, strict=True)
    ]
    for thread in threads:
        thread.start()
    try:
        yield lambda: Counter(itertools.chain(*tallies))
    finally:
        over.set()
        for thread in threads:
            thread.join()


def doubling(replicas: Replicas) -> list[Callable[[], bool]]:
    """Jobs whose inputs all differ, from 16 bytes to 2 MB, on lasting connections and new ones."""
    serial = itertools.count()

    def check(caller: Caller, size: int) -> bool:
        x = np.arange(size, dtype=np.float32) + next(serial)
        return np.array_equal(caller.model(x), 2 * x)

    def lasting(caller: Caller, size: int) -> Callable[[], bool]:
        return lambda: check(caller, size)

    def fleeting() -> bool:
        caller = Caller(replicas.at)
        with caller.channel:
            return check(caller, 1 << 14)

    callers = replicas.caller(), replicas.caller()
    sizes = 4, 4, 1 << 14, 1 << 19
    return [fleeting, fleeting, *(lasting(caller, size) for caller in callers for size in sizes)]


def restart_under_load(replicas: Replicas, stops: int, calls_between: int) -> Counter[str]:
    """Stops each in turn with SIGTERM. Gives the outcomes of all calls."""
    with load(doubling(replicas)) as outcomes:
        for stop in range(stops):
            enough = outcomes().total() + calls_between
            await_true(lambda: outcomes().total() >= enough)  # noqa: B023
            replicas.daemons[stop % 2].stop()
            replicas.rejoin(stop % 2)
    return outcomes()
