"""Operators through the socket against in-process PyTorch, and what the daemon itself costs."""

import argparse
import statistics

import torch

from harness import Daemon

from . import overheads
from .remote import RepeatedCall
from .report import Report, duration
from .timing import Turn, interleave, median_time, program_figure
from .workloads import PEAK_WORKLOAD, WORKLOADS, Input, Workload

LEAST_MEAN, LEAST_ROW, LEAST_OF_PEAK = 1.3, 0.85, 0.75
DEEPEST_PIPELINE = 64

# Of the largest element of the answer.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", action="append", type=int, metavar="N", help="default: 1 and 2")
    add("--cpu-capability", metavar="NAME", help="opd's; ATEN_CPU_CAPABILITY sets PyTorch's")


def check_answer(workload: Workload, arguments: list[object], got: torch.Tensor) -> None:
    dtype = workload.function(*arguments).dtype
    wide = (value.double() if isinstance(value, torch.Tensor) else value for value in arguments)
    want = workload.function(*wide)
    allowed = TOLERANCES[dtype] * want.abs().max()
    if (got.dtype, got.shape) != (dtype, want.shape) or not (got - want).abs().max() <= allowed:
        raise RuntimeError(f"{workload.name}: opd's answer is wrong")


def measure(workload: Workload, daemon: Daemon, options: argparse.Namespace) -> dict[str, float]:
    """Seconds a call for "torch", "blocking" and "pipelined"; for one row also "peak" FLOP/s."""
    torch.manual_seed(0)
    function = workload.function
    arguments = [a.make() if isinstance(a, Input) else a for a in workload.arguments]
    with RepeatedCall(daemon, workload.op, arguments) as call:
        depth = max(2, min(DEEPEST_PIPELINE, int(3e-3 / median_time(call.blocking))))
        turns: dict[str, Turn] = {
            "torch": lambda: median_time(lambda: function(*arguments)),
            "blocking": lambda: median_time(call.blocking),
            "pipelined": lambda: median_time(lambda: call.pipelined(depth)) / depth,
        }
        if workload is PEAK_WORKLOAD:
            turns["peak"] = lambda: program_figure(options.build / "bench_peak")
        figures = interleave(turns, options.rounds)
        check_answer(workload, arguments, call.result())
    return figures


def compare(
    workloads: list[Workload], threads: int, options: argparse.Namespace, report: Report
) -> None:
    torch.set_num_threads(threads)
    label = f"{threads} thread{'s' * (threads > 1)}"
    flags = ["--cpu-capability", options.cpu_capability] if options.cpu_capability else []
    ratios = {}
    with Daemon("--threads", threads, *flags, opd=options.build / "opd") as daemon:
        capability = daemon.connect().ask("info")["cpu_capability"]
        title = f"{label}: opd ({capability}) and PyTorch {torch.__version__}"
        report.table(
            title, "Work", "PyTorch", "opd blocking", "opd pipelined", "Speed-up", "GFLOP/s"
        )
        for workload in workloads:
            figures = measure(workload, daemon, options)
            ratios[workload.name] = ratio = figures["torch"] / figures["blocking"]
            rate = workload.flop / figures["blocking"]
            times = (duration(figures[name]) for name in ("torch", "blocking", "pipelined"))
            report.row(workload.name, *times, f"{ratio:.2f}x", f"{rate / 1e9:.0f}" if rate else "")
            if peak := figures.get("peak", 0) * threads:
                wanted = f"{LEAST_OF_PEAK:.0%} of the peak of {peak / 1e9:.0f} GFLOP/s"
                met = rate >= LEAST_OF_PEAK * peak
                report.target(
                    f"{label}: {workload.name} at {wanted}", f"{rate / peak:.0%}", met=met
                )
    print("\nThe speed-up, the GFLOP/s and the targets are those of the blocking call.")
    mean = statistics.geometric_mean(ratios.values())
    wanted = f"geometric mean of {len(ratios)} rows at least {LEAST_MEAN}x"
    report.target(f"{label}: {wanted}", f"{mean:.2f}x", met=mean >= LEAST_MEAN)
    lowest, name = min((ratio, name) for name, ratio in ratios.items())
    wanted = f"no row under {LEAST_ROW}x (lowest: {name})"
    report.target(f"{label}: {wanted}", f"{lowest:.2f}x", met=lowest >= LEAST_ROW)


def run(options: argparse.Namespace, report: Report) -> None:
    if workloads := [workload for workload in WORKLOADS if report.wants(workload.name)]:
        with torch.inference_mode():
            for threads in options.threads or [1, 2]:
                compare(workloads, threads, options, report)
    if report.wants("start-up"):
        overheads.start_up(options, report)
