"""Small calls from C, each beside its baseline, and what polling costs where it cannot pay."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from harness import Daemon
from harness.agents import agent_command
from harness.peer import PATIENCE
from harness.ring_peer import RingPeer

from . import shared
from .report import Report, duration
from .timing import Turn, interleave, program_figure

ROUND_TRIPS = 3000
DEPTH, RATE_SECONDS, REDIS_GETS = 64, 0.25, 300_000
CROWD, IDLERS, IDLE_SECONDS = 64, 100, 3
OPEN_LOOP_RATE, OPEN_LOOP_SECONDS, STALL_SECONDS = 1000, 4, 1

MOST_OF_FLOOR, HOSTED_MOST_OF_FLOOR, LEAST_OF_REDIS = 0.35, 2.5, 1.5
NOISE, MOST_OF_UNPOLLED, MOST_IDLE = 1.05, 1.1, 0.001
LEAST_STALLED_P99, MOST_OF_TORCH_OUT = 0.8, 1.1
MOST_OF_UNCOUNTED = 1 / 0.95  # in time, so 5% of the rate

# Redis and PyTorch work on values that they hold already, so they face opd both ways.
FORMS = {"add": [], "add of handles": ["--held"]}

RING_ROUND_TRIPS = 50_000
TORCH_ADD = """
import statistics, timeit, torch
x = torch.tensor([1.0, 2.0, 3.0, 4.0])
times = timeit.repeat("torch.add(x, x)", globals=globals(), number=1000, repeat=60)
print(1e9 * statistics.median(times) / 1000)
"""

ALWAYS_IN_THE_SET = ["BackendSelect", "ADInplaceOrView", "AutogradCPU"]
INCLUDED = ["Python", "Tracer", "AutocastCPU", "FuncTorchBatched"]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The rows are {', '.join(map(repr, ROWS))}."
    parser.add_argument(
        "--floor",
        type=Path,
        metavar="PROGRAM",
        help="another ping-pong, which takes ROUNDS CLIENT_CPU SERVER_CPU and prints the median ns",
    )


def pinned(*cpus: int) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cpus))]


class Bench:
    """Starts the contenders on their cores, and reports each pair."""

    def __init__(self, options: argparse.Namespace, report: Report) -> None:
        self.options = options
        self.report = report
        cpus = sorted(os.sched_getaffinity(0))
        if len(cpus) < 2:
            raise SystemExit("bench: the calls need two cores")
        self.client, self.server = self.both = cpus[:2]

    def daemon(self, *cpus: int, polls: bool = True) -> Daemon:
        flags = [] if polls else ["--poll-us", "0"]
        return Daemon(*flags, opd=self.options.build / "opd", wrapper=pinned(*cpus))

    def caller(
        self,
        daemon: Daemon,
        cpus: list[int],
        *words: object,
        polls: bool = True,
        ring: bool = False,
    ) -> Turn:
        """A turn of calls.c, which gives nanoseconds a call."""
        env = ["env", f"OPD_SOCKET={daemon.socket}", f"OPD_POLL_US={'' if polls else 0}"]
        env.append(f"OPD_TRANSPORT={'ring' if ring else 'socket'}")
        program = self.options.build / "bench_calls"
        return partial(program_figure, *env, *pinned(*cpus), program, *words)

    def ping_pong(self) -> float:
        floor = self.options.floor or self.options.build / "bench_ping_pong"
        return program_figure(floor, ROUND_TRIPS, self.client, self.server)

    def compare(self, work: str, turns: Mapping[str, Turn], most: float, times: int = 1) -> None:
        """`turns` holds the named baseline and then "opd". They take `times` the usual rounds."""
        figures = interleave(turns, times * self.options.rounds)
        name = next(iter(turns))
        ratio = figures["opd"] / figures[name]
        cells = (duration(figures[side] / 1e9) for side in turns)
        self.report.row(f"{work}, against {name}", *cells, f"{ratio:.2f}x")
        wanted = f"{work}: at most {most:.3g}x the time of {name}"
        self.report.target(wanted, f"{ratio:.2f}x", met=ratio <= most)


def blocking(bench: Bench) -> None:
    with bench.daemon(bench.server) as daemon:
        add = bench.caller(daemon, [bench.client], "latency", "add", ROUND_TRIPS)
        bench.compare("blocking add", {"a ping-pong": bench.ping_pong, "opd": add}, MOST_OF_FLOOR)


@contextlib.contextmanager
def redis(cpu: int) -> Iterator[Path]:
    """A server with no TCP port and no files. Gives its socket."""
    with tempfile.TemporaryDirectory(prefix="opd-") as folder:
        socket = Path(folder, "redis.sock")
        flags = ["--port", "0", "--unixsocket", str(socket), "--save", "", "--dir", folder]
        command = [*pinned(cpu), "redis-server", *flags]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + PATIENCE
                while not socket.exists():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError("redis-server did not start")
                    time.sleep(0.01)
                yield socket
            finally:
                server.terminate()


def redis_time(socket: Path, cpu: int, test: str, count: int) -> float:
    """Nanoseconds a request, on one key whose value is as large as the add's result."""
    flags = ["-s", socket, "-t", test, "-n", count, "-c", 1, "-P", DEPTH, "-d", 16, "--csv"]
    table = subprocess.check_output([*pinned(cpu), "redis-benchmark", *map(str, flags)], text=True)
    return 1e9 / float(table.splitlines()[-1].split(",")[1].strip('"'))


def pipelined(bench: Bench) -> None:
    with bench.daemon(bench.server) as daemon, redis(bench.server) as socket:
        redis_time(socket, bench.client, "set", 100 * DEPTH)
        for form, flags in FORMS.items():
            turns: dict[str, Turn] = {
                "Redis GET": partial(redis_time, socket, bench.client, "get", REDIS_GETS),
                "opd": bench.caller(daemon, [bench.client], *flags, "rate", DEPTH, RATE_SECONDS, 1),
            }
            bench.compare(f"{form} at depth {DEPTH}", turns, 1 / LEAST_OF_REDIS)


def counters(bench: Bench) -> None:
    """The baseline is the same daemon, built without its counters and their clock."""
    without = bench.options.build / "bench_uncounted_opd"
    with (
        Daemon(opd=without, wrapper=pinned(bench.server)) as uncounted,
        bench.daemon(bench.server) as counted,
    ):
        for transport in "socket", "ring":
            words = "rate", DEPTH, RATE_SECONDS, 1
            turns = {
                name: bench.caller(daemon, [bench.client], *words, ring=transport == "ring")
                for name, daemon in [("no counters", uncounted), ("opd", counted)]
            }
            work = f"add at depth {DEPTH} over the {transport}"
            bench.compare(work, turns, MOST_OF_UNCOUNTED, times=4)


def hosted(bench: Bench) -> None:
    for transport in "ring", "socket":
        with bench.daemon(bench.server) as daemon:
            agent = agent_command("c", daemon.socket, "host", build=bench.options.build)
            command = ["env", f"OPD_TRANSPORT={transport}", *pinned(*bench.both), *agent]
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe) as host:
                if not (host.stdout and host.stdout.readline()):
                    raise RuntimeError("the kernel's host did not start")
                words = "latency", "twice", ROUND_TRIPS
                twice = bench.caller(daemon, [bench.client], *words, ring=transport == "ring")
                turns = {"a ping-pong": bench.ping_pong, "opd": twice}
                bench.compare(
                    f"a hosted C kernel over the {transport}", turns, HOSTED_MOST_OF_FLOOR
                )


def fallthroughs(bench: Bench) -> None:
    """Both sides send the same bytes, which put every key in the call's set."""
    with bench.daemon(bench.server) as daemon:
        words = "latency", "add", ROUND_TRIPS, " ".join(INCLUDED)
        add = bench.caller(daemon, [bench.client], *words)
        peer = daemon.connect()

        def add_falling_through() -> float:
            fields = {"op": "aten::add.Tensor", "kind": "fallthrough", "override": True}
            ids = [peer.ask("register", key=key, **fields) for key in ALWAYS_IN_THE_SET + INCLUDED]
            figure = add()
            for registration in ids:
                peer.ask("unregister", registration=registration)
            return figure

        # Telling no cost from a small one takes many turns.
        turns: dict[str, Turn] = {"none": add, "opd": add_falling_through}
        bench.compare("a fallthrough at every key", turns, NOISE, times=8)


def shared_memory(bench: Bench) -> None:
    """Neither side is pinned, since two threads need both cores."""
    for threads in 1, 2:
        work = f"add.out on {shared.MEGABYTES} MB, {threads} thread{'s' * (threads > 1)}"
        with (
            Daemon("--threads", threads, opd=bench.options.build / "opd") as daemon,
            shared.add_out(daemon.socket, threads) as turns,
        ):
            bench.compare(work, turns, MOST_OF_TORCH_OUT, times=4)


def against_no_polling(bench: Bench, work: str, cpus: list[int], clients: int) -> None:
    words = "rate", 1, RATE_SECONDS, clients
    with bench.daemon(*cpus, polls=False) as sleeper, bench.daemon(*cpus) as poller:
        turns: dict[str, Turn] = {
            "no polling": bench.caller(sleeper, cpus, *words, polls=False),
            "opd": bench.caller(poller, cpus, *words),
        }
        bench.compare(work, turns, MOST_OF_UNPOLLED)


def crowd(bench: Bench) -> None:
    against_no_polling(bench, f"{CROWD} clients on two cores", bench.both, CROWD)


def one_core(bench: Bench) -> None:
    against_no_polling(bench, "daemon and client on one core", [bench.server], 1)


def ring(bench: Bench) -> None:
    in_torch = partial(program_figure, *pinned(bench.client), sys.executable, "-c", TORCH_ADD)
    with bench.daemon(bench.server) as daemon:
        for form, flags in FORMS.items():
            words = *flags, "latency", "add", RING_ROUND_TRIPS
            add = bench.caller(daemon, [bench.client], *words, ring=True)
            bench.compare(f"blocking {form} over the ring", {"torch.add": in_torch, "opd": add}, 1)


def ring_against_socket(bench: Bench) -> None:
    """libopd takes the ring by default, so it must be no slower anywhere."""
    for work, server, client, depth, clients in [
        (f"at depth {DEPTH}", [bench.server], [bench.client], DEPTH, 1),
        (f"with {CROWD} clients on two cores", bench.both, bench.both, 1, CROWD),
        ("on one core", [bench.server], [bench.server], 1, 1),
    ]:
        with bench.daemon(*server) as daemon:
            turn = partial(bench.caller, daemon, client, "rate", depth, RATE_SECONDS, clients)
            turns = {"the socket": turn(), "opd": turn(ring=True)}
            bench.compare(f"the ring {work}", turns, MOST_OF_UNPOLLED)


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle(bench: Bench) -> None:
    with bench.daemon(*bench.both) as daemon:
        for i in range(IDLERS):
            daemon.connect(RingPeer if i % 2 else None).call("add.Tensor", [1.0] * 4, [1.0] * 4)
        before = processor_seconds(daemon.process.pid)
        time.sleep(IDLE_SECONDS)
        share = (processor_seconds(daemon.process.pid) - before) / IDLE_SECONDS
    work = f"an idle daemon with {IDLERS} connections"
    bench.report.row(f"{work}, of a core", "", f"{share:.3%}", "")
    wanted = f"{work}: under {MOST_IDLE:.1%} of a core"
    bench.report.target(wanted, f"{share:.3%}", met=share < MOST_IDLE)


def stall(bench: Bench) -> None:
    """A generator that waited for each answer before timing the next call would hide the stop."""
    with bench.daemon(bench.server) as daemon:
        opctl = [*pinned(bench.client), bench.options.build / "opctl", "bench", "--json"]
        load = ["--op", "add", "--rate", OPEN_LOOP_RATE, "--duration", OPEN_LOOP_SECONDS]
        command = list(map(str, ["env", f"OPD_SOCKET={daemon.socket}", *opctl, *load]))
        with subprocess.Popen(command, stdout=subprocess.PIPE) as generator:
            time.sleep(OPEN_LOOP_SECONDS / 2)
            try:
                daemon.process.send_signal(signal.SIGSTOP)
                time.sleep(STALL_SECONDS)
            finally:
                daemon.process.send_signal(signal.SIGCONT)
            output = generator.communicate()[0]
    if generator.returncode:
        raise RuntimeError(f"opctl bench exited with status {generator.returncode}")
    p99 = json.loads(output)["latency_us"]["p99"] / 1e6
    work = f"a {STALL_SECONDS} s stop in a {OPEN_LOOP_SECONDS} s open loop"
    bench.report.row(f"{work}, p99", "", duration(p99), "")
    wanted = f"{work}: a p99 of at least {LEAST_STALLED_P99} s"
    bench.report.target(wanted, duration(p99), met=p99 >= LEAST_STALLED_P99)


ROWS = {
    "blocking": blocking,
    "pipelined": pipelined,
    "counters": counters,
    "hosted": hosted,
    "fallthroughs": fallthroughs,
    "shared memory": shared_memory,
    "crowd": crowd,
    "one core": one_core,
    "ring": ring,
    "ring against socket": ring_against_socket,
    "idle": idle,
    "stall": stall,
}


def run(options: argparse.Namespace, report: Report) -> None:
    bench = Bench(options, report)
    report.table("Small calls", "Time for each call", "Baseline", "opd", "Ratio", first_width=60)
    for name, row in ROWS.items():
        if report.wants(name):
            row(bench)
