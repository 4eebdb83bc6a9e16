"""What the daemon costs apart from its kernels: starting, and idle memory."""

import argparse
import subprocess
import sys
import time

from harness import Daemon

from .report import Report, duration, megabytes
from .timing import interleave, process_bytes

LEAST_FASTER_START, LEAST_SMALLER = 50, 20
TORCH_START = "import torch; print(torch.ones(4) + torch.ones(4), flush=True); input()"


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
