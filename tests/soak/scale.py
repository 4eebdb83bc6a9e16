"""A daemon with the usual number of everything, beside one with ten times as much.

They take turns, and each ratio is the median over pairs of neighbouring turns.
"""

import contextlib
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable

from bench.report import Report, duration, megabytes
from bench.timing import program_figure
from harness import Peer, array, build_folder, tensor
from harness.agents import agent_command
from soak.rig import TIED, Subject
from soak.work import expect

CLIENTS, OPERATORS, HANDLES = 50, 1000, 10_000
"""The usual. The operators come on top of those built in, and each has a kernel at two keys."""
KEYS = "CPU", "Meta"
FACTOR = 10
TOLERANCE = 0.1
SECONDS = 24
BATCH = 500


class Crowded:
    """One client has all the handles, since each client's are looked up apart."""

    def __init__(self, stack: contextlib.ExitStack, options: Namespace, factor: int) -> None:
        self._daemon = daemon = stack.enter_context(Subject(options.opd, "--threads", 1))
        self._factor = factor
        self._peer: Peer = daemon.connect()
        self._fill(self._peer, "warm", 1, 1)
        empty = daemon.resident()
        for index in range(factor * CLIENTS):
            self._fill(daemon.connect(), f"n{index}", OPERATORS // CLIENTS, 0)
        self._fill(self._peer, "", 0, factor * HANDLES)
        self.bytes = daemon.resident() - empty
        command = [*TIED, *agent_command("c", daemon.socket, "host")]
        host = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(host)
        assert host.stdout
        expect(host.stdout.readline(), b"ready\n")

    @staticmethod
    def _fill(peer: Peer, namespace: str, operators: int, handles: int) -> None:
        requests = []
        for op in (f"{namespace}::op{index}" for index in range(operators)):
            requests.append(peer.send("define", schema=f"{op}(Tensor x) -> Tensor"))
            requests += [peer.send("register", op=op, key=key) for key in KEYS]
        for request in requests:
            peer.result(request)
        peer.ask("free", ids=[1])
        for first in range(1, handles + 1, 100):
            ids = range(first, min(first + 100, handles + 1))
            for request in [peer.send("put", id=i, tensor=tensor([i] * 4)) for i in ids]:
                peer.result(request)

    def _latency(self, *words: str) -> float:
        program = build_folder() / "bench_calls"
        socket = f"OPD_SOCKET={self._daemon.socket}"
        return program_figure(*TIED, "env", socket, program, *words) / 1e9

    def add(self) -> float:
        return self._latency("latency", "add", "20000")

    def remote(self) -> float:
        return self._latency("latency", "twice", "3000")

    def on_handles(self) -> float:
        """The daemon's processor time for a call, in a batch that keeps it from polling."""
        ids = range(1, self._factor * HANDLES + 1, self._factor * HANDLES // BATCH)
        calls = [[2, "call", [{"op": "add.Tensor", "args": [{"id": i}] * 2}]] for i in ids]
        began = self._daemon.cpu_seconds()
        self._peer.send_together(*calls * 40)
        (last,) = self._peer.call("add.Tensor", *[{"id": ids[-1]}] * 2)
        time.sleep(0.002)  # the figure is exact only while the daemon sleeps
        spent = self._daemon.cpu_seconds() - began
        expect(array(last), [2 * ids[-1]] * 4)
        return spent / (40 * BATCH)


COSTS: dict[str, Callable[[Crowded], float]] = {
    "a blocking add": Crowded.add,
    "a call of a remote kernel": Crowded.remote,
    "the daemon's time for an add of handles": Crowded.on_handles,
}


def run(options: Namespace, report: Report) -> None:
    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in COSTS}
    with contextlib.ExitStack() as stack:
        usual, crowded = Crowded(stack, options, 1), Crowded(stack, options, FACTOR)
        order = [usual, crowded]
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            order.reverse()
            for name, cost in COSTS.items():
                seconds = {daemon: cost(daemon) for daemon in order}
                turns[name].append((seconds[usual], seconds[crowded]))
    for name, pairs in turns.items():
        change = statistics.median(after / before for before, after in pairs) - 1
        medians = (duration(statistics.median(each)) for each in zip(*pairs, strict=True))
        report.target(
            f"scale: {name} within {TOLERANCE:.0%}",
            f"{change:+.1%}: {' → '.join(medians)}",
            met=change <= TOLERANCE,
        )
    # Tables double and pages are whole, so proportion holds only within the tolerance.
    report.target(
        f"scale: memory grows {FACTOR} times at most, within {TOLERANCE:.0%}",
        f"{crowded.bytes / usual.bytes:.1f} times: "
        f"{megabytes(usual.bytes)} → {megabytes(crowded.bytes)}",
        met=crowded.bytes <= FACTOR * (1 + TOLERANCE) * usual.bytes,
    )
