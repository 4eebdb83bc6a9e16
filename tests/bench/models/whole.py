"""Whole models: each side's time for each case, and the targets that follow from them."""

import argparse
import os
import statistics
import time
from functools import partial

import torch

import opd
from harness import Daemon

from ..report import Report, duration
from ..timing import interleave
from . import ours, peers
from .cases import THREADS, Call, Case, check

LEAST_OF_EAGER, LEAST_OF_COMPILERS = 1.3, 1.1
TURN_SECONDS = 0.2

COMPILERS = {"Inductor": peers.inductor, "ONNX Runtime": peers.onnx_runtime}
PEERS = {"Eager": peers.eager, **COMPILERS}


def turn(call: Call) -> float:
    """The first call warms the caches, unless it is so long that they don't count."""
    times: list[float] = []
    end_at = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end_at:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def measure(
    case: Case, ways: list[str], options: argparse.Namespace, notes: list[str]
) -> dict[str, float]:
    """The seconds of each side that can run the case. `notes` gains why the others can't."""
    torch.compiler.reset()
    inputs = case.inputs()
    sides: dict[str, list[Call]] = {}
    for side, make in PEERS.items():
        try:
            sides[side] = make(case, inputs)
        except peers.Unsupported as error:
            notes.append(f"{side} can't run {case.row}: {error}")
    if options.jit:
        sides["Inductor"].append(peers.inductor_jit(case, inputs))
    with (
        Daemon("--threads", THREADS, opd=options.build / "opd") as daemon,
        opd.connect(daemon.socket) as client,
    ):
        os.environ["OPD_SOCKET"] = str(daemon.socket)
        if "exported" in ways:
            sides["exported"] = [ours.exported(case, inputs, client)]
        if "compiled" in ways:
            sides["compiled"] = [ours.compiled(case, inputs)]
        calls = {f"{side} {i}": call for side in sides for i, call in enumerate(sides[side])}
        want = sides["Eager"][0]()
        for name, call in calls.items():
            check(f"{case.row}: {name}", call(), want)
        times = interleave({name: partial(turn, c) for name, c in calls.items()}, options.rounds)
    return {side: min(times[f"{side} {i}"] for i in range(len(own))) for side, own in sides.items()}


def gains(times: dict[str, float], way: str) -> tuple[float, float]:
    """Over eager, and over the faster compiler."""
    fastest = min(times[side] for side in COMPILERS if side in times)
    return times["Eager"] / times[way], fastest / times[way]


def judge(way: str, rows: dict[str, dict[str, float]], report: Report) -> None:
    for row, times in rows.items():
        gain, _ = gains(times, way)
        wanted = f"{row}, {way}: at least {LEAST_OF_EAGER}x eager"
        report.target(wanted, f"{gain:.2f}x", met=gain >= LEAST_OF_EAGER)
    mean = statistics.geometric_mean(gains(times, way)[1] for times in rows.values())
    wanted = f"mean of {len(rows)} rows, {way}: at least {LEAST_OF_COMPILERS}x the faster compiler"
    report.target(wanted, f"{mean:.2f}x", met=mean >= LEAST_OF_COMPILERS)


def compare(cases: list[Case], options: argparse.Namespace, report: Report) -> None:
    ways = [options.way] if options.way else ["exported", "compiled"]
    report.table(
        f"{THREADS} threads: opd, {peers.versions()}",
        "Model and batch",
        *PEERS,
        *(heading for way in ways for heading in (f"opd, {way}", "On eager", "On the best")),
        first_width=15,
    )
    rows: dict[str, dict[str, float]] = {}
    notes: list[str] = []
    for case in cases:
        with torch.no_grad():
            rows[case.row] = times = measure(case, ways, options, notes)
        cells = [duration(times[side]) if side in times else "can't" for side in PEERS]
        for way in ways:
            cells += duration(times[way]), *(f"{gain:.2f}x" for gain in gains(times, way))
        report.row(case.row, *cells)
    for note in notes:
        print(f"\n{note}")
    for way in ways:
        judge(way, rows, report)
