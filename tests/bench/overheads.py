"""What the daemon costs apart from its kernels: a round trip, starting, and idle memory."""

import argparse
import os
import subprocess
import sys
import time

from harness import Daemon
from harness.agents import agent_command

from .report import Report, duration, megabytes
from .timing import interleave, process_bytes, program_figure

ROUND_TRIPS = 3000
MOST_OF_FLOOR = 1.15
LEAST_FASTER_START, LEAST_SMALLER = 50, 20
TORCH_START = "import torch; print(torch.ones(4) + torch.ones(4), flush=True); input()"


def round_trip(options: argparse.Namespace, report: Report) -> None:
    """Placement changes a round trip severalfold, so both are pinned alike, in both ways."""
    cpus = sorted(os.sched_getaffinity(0))
    placements = {"on two cores": cpus[:2]} if len(cpus) > 1 else {}
    placements["on one core"] = cpus[:1] * 2
    report.table("Round trip", "Client and server", "64-byte ping-pong", "libopd add", "Ratio")
    for placement, (client, server) in placements.items():
        figures = measure_round_trips(options, client, server)
        ratio = figures["opd"] / figures["floor"]
        times = (duration(figures[name] / 1e9) for name in ("floor", "opd"))
        report.row(placement, *times, f"{ratio:.2f}x")
        if placement == next(iter(placements)):
            wanted = f"a 4-element add within {MOST_OF_FLOOR}x of a ping-pong, {placement}"
            report.target(wanted, f"{ratio:.2f}x", met=ratio <= MOST_OF_FLOOR)


def measure_round_trips(options: argparse.Namespace, client: int, server: int) -> dict[str, float]:
    floor = options.floor or options.build / "bench_ping_pong"
    with Daemon(opd=options.build / "opd", wrapper=["taskset", "-c", str(server)]) as daemon:
        add = agent_command("c", daemon.socket, "bench-add", ROUND_TRIPS, build=options.build)
        turns = {
            "floor": lambda: program_figure(floor, ROUND_TRIPS, client, server),
            "opd": lambda: program_figure("taskset", "-c", client, *add),
        }
        return interleave(turns, options.rounds)


def start_up(options: argparse.Namespace, report: Report) -> None:
    memory: dict[str, float] = {}

    def start_opd() -> float:
        start = time.perf_counter()
        with Daemon(opd=options.build / "opd") as daemon:
            daemon.connect().call("add.Tensor", [1.0] * 4, [1.0] * 4)
            elapsed = time.perf_counter() - start
            memory["opd"] = process_bytes(daemon.process.pid, "VmRSS")
        return elapsed

    def start_torch() -> float:
        start, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen([sys.executable, "-c", TORCH_START], stdin=pipe, stdout=pipe) as peer:
            if not (peer.stdout and peer.stdout.readline()):
                raise RuntimeError("PyTorch did not start")
            elapsed = time.perf_counter() - start
            memory["torch"] = process_bytes(peer.pid, "VmRSS")
            peer.kill()
        return elapsed

    times = interleave({"torch": start_torch, "opd": start_opd}, min(options.rounds, 3))
    report.table("Start-up", "With one add", "PyTorch", "opd", "Fraction")
    for what, figures, show, least in [
        ("time to the first answer", times, duration, LEAST_FASTER_START),
        ("idle resident memory", memory, megabytes, LEAST_SMALLER),
    ]:
        ratio = figures["torch"] / figures["opd"]
        report.row(what, show(figures["torch"]), show(figures["opd"]), f"1/{ratio:.0f}")
        report.target(f"{what} under 1/{least} of PyTorch's", f"1/{ratio:.0f}", met=ratio > least)
