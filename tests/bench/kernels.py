"""Operators called through libopd against in-process PyTorch, and what the daemon itself costs."""

import argparse
import statistics

import torch

from harness import Daemon

from . import contest, overheads
from .report import Report, duration
from .timing import interleave, median_time
from .workloads import GROUPS
from .workloads.rows import Workload

LEAST_MEAN, LEAST_AVX2_MEAN, LEAST_ROW = 1.5, 1.2, 0.85

add_options = contest.add_options


def measure(workload: Workload, daemon: Daemon, options: argparse.Namespace) -> dict[str, float]:
    with contest.both_sides(workload, daemon, options) as (in_torch, call, _):
        turns = {"torch": lambda: median_time(in_torch), "opd": lambda: median_time(call.blocking)}
        return interleave(turns, options.rounds)


def judge(label: str, ratios: dict[str, float], capability: str, report: Report) -> None:
    mean = statistics.geometric_mean(ratios.values())
    wanted = f"{label}: geometric mean of {len(ratios)} rows at least"
    report.target(f"{wanted} {LEAST_MEAN}x", f"{mean:.2f}x", met=mean >= LEAST_MEAN)
    if capability == "avx2":
        met = mean >= LEAST_AVX2_MEAN
        report.target(f"{wanted} {LEAST_AVX2_MEAN}x, both on AVX2", f"{mean:.2f}x", met=met)
    lowest, name = min((ratio, name) for name, ratio in ratios.items())
    under = sum(ratio < LEAST_ROW for ratio in ratios.values())
    wanted = f"{label}: no row under {LEAST_ROW}x ({under} under; lowest: {name})"
    report.target(wanted, f"{lowest:.2f}x", met=not under)
    if plain := [ratio for name, ratio in ratios.items() if name.endswith("fp32")]:
        print(f"\nThe {len(plain)} fp32 rows alone: {statistics.geometric_mean(plain):.2f}x.")


def run(options: argparse.Namespace, report: Report) -> None:
    named = {f"{group}: {row.name}": row for group, rows in GROUPS.items() for row in rows}
    chosen = {name: row for name, row in named.items() if report.wants(name)}
    for _, label, daemon in contest.daemons(options) if chosen else ():
        headings = "Work", "PyTorch", "opd", "Speed-up", "GFLOP/s"
        report.table(contest.title(label, daemon), *headings, first_width=max(map(len, chosen)))
        ratios = {}
        for name, workload in chosen.items():
            with torch.inference_mode():
                times = measure(workload, daemon, options)
            ratios[name] = times["torch"] / times["opd"]
            rate = f"{workload.flop / times['opd'] / 1e9:.0f}" if workload.flop else ""
            report.row(name, *map(duration, times.values()), f"{ratios[name]:.2f}x", rate)
        judge(label, ratios, contest.capability(daemon), report)
    if report.wants("start-up"):
        overheads.start_up(options, report)
