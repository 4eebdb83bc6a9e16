"""The client packages: a small call against each one's peer, and moving a large tensor."""

import argparse
import sys
from functools import partial
from pathlib import Path

from harness import Daemon
from harness.agents import LANGUAGES, agent_command

from .report import Report, duration, megabytes
from .timing import Turn, interleave, process_bytes, program_figure, program_figures

CALLS = 3000
LEAST_OF_TORCH_RPC, MOST_OF_ECHO = 3, 1.5
TORCH_TRANSPORTS = {"shm": "shared memory", "uv": "TCP"}

SMALL, LARGE = 25_600_000, 256_000_000
MOST_OF_SMALL, MOST_MEMORY = 12, 2.5


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The rows are 'add LANGUAGE' and 'transfer LANGUAGE'."


def compare_add(language: str, options: argparse.Namespace, report: Report) -> None:
    with Daemon(opd=options.build / "opd") as daemon:

        def agent_turn(command: str) -> Turn:
            words = agent_command(language, daemon.socket, command, CALLS, build=options.build)
            return partial(program_figure, *words)

        torch_rpc = partial(program_figure, sys.executable, "-m", "bench.torch_rpc", CALLS)
        peers: dict[str, Turn] = (
            {f"PyTorch RPC, {how}": partial(torch_rpc, t) for t, how in TORCH_TRANSPORTS.items()}
            if language == "python"
            else {"bare echo": agent_turn("bench-echo")}
        )
        figures = interleave({"opd": agent_turn("bench-add"), **peers}, options.rounds)
    ours, best = figures["opd"], min(peers, key=figures.__getitem__)
    ratio = ours / figures[best]
    times = (duration(time / 1e9) for time in (figures[best], ours))
    report.row(f"{language}: {best}", *times, f"{ratio:.2f}x")
    if language == "python":
        wanted = f"python: add at least {LEAST_OF_TORCH_RPC}x as fast as torch.distributed.rpc"
        report.target(wanted, f"{1 / ratio:.2f}x", met=1 / ratio >= LEAST_OF_TORCH_RPC)
    else:
        wanted = f"{language}: add within {MOST_OF_ECHO}x of a bare echo"
        report.target(wanted, f"{ratio:.2f}x", met=ratio <= MOST_OF_ECHO)


def transfer(language: str, size: int, build: Path) -> tuple[float, dict[str, float]]:
    """The seconds, and the peak bytes on each side. A peak never falls, so the daemon is new."""
    with Daemon(opd=build / "opd") as daemon:
        command = agent_command(language, daemon.socket, "bench-transfer", size, build=build)
        seconds, peak = program_figures(*command)
        return seconds, {"client": peak, "daemon": process_bytes(daemon.process.pid, "VmHWM")}


def compare_transfers(language: str, options: argparse.Namespace, report: Report) -> None:
    peaks = {"client": 0.0, "daemon": 0.0}

    def turn(size: int) -> float:
        # A virtual machine hands idle memory back to its host, and touching that again costs
        # several times a usual fresh page. Only the large size would meet it, so each has a run
        # beforehand.
        transfer(language, size, options.build)
        seconds, latest = transfer(language, size, options.build)
        peaks.update({side: max(peaks[side], latest[side]) for side in peaks})
        return seconds

    turns = {"small": partial(turn, SMALL), "large": partial(turn, LARGE)}
    times = interleave(turns, options.rounds)
    ratio = times["large"] / times["small"]
    memory = map(megabytes, peaks.values())
    report.row(language, *map(duration, times.values()), f"{ratio:.1f}x", *memory)
    wanted = f"{language}: ten times the bytes in at most {MOST_OF_SMALL}x the time"
    report.target(wanted, f"{ratio:.1f}x", met=ratio <= MOST_OF_SMALL)
    for side, peak in peaks.items():
        wanted = f"{language}: the {side}'s peak memory at most {MOST_MEMORY}x the tensor"
        report.target(wanted, f"{peak / LARGE:.2f}x", met=peak <= MOST_MEMORY * LARGE)


def run(options: argparse.Namespace, report: Report) -> None:
    if languages := [name for name in LANGUAGES if name != "c" and report.wants(f"add {name}")]:
        report.table(
            "A blocking add of 4 elements",
            "Language and peer",
            "Peer",
            "opd",
            "Ratio",
            first_width=34,
        )
        for language in languages:
            compare_add(language, options, report)
    if languages := [name for name in LANGUAGES if report.wants(f"transfer {name}")]:
        headings = megabytes(SMALL), megabytes(LARGE), "Ratio", "Client's peak", "Daemon's peak"
        report.table("Put, then get", "Language", *headings, first_width=8)
        for language in languages:
            compare_transfers(language, options, report)
