"""Takes turns between contenders, so that a machine whose speed drifts treats them alike."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Turn = Callable[[], float]
"""Measures one contender once."""

TURN_SECONDS = 0.02
WARM_UP_SECONDS = 0.004


def median_time(call: Callable[[], object]) -> float:
    """One turn: warms `call` up, then returns the median of its times in seconds."""
    clock = time.perf_counter
    warm_at = clock() + WARM_UP_SECONDS
    while clock() < warm_at:
        call()
    times: list[float] = []
    end_at = clock() + TURN_SECONDS
    while (start := clock()) < end_at or len(times) < 2:
        call()
        times.append(clock() - start)
    return statistics.median(times)


def program_figures(*command: object) -> list[float]:
    """Runs a program that measures something and prints only numbers."""
    return list(map(float, subprocess.check_output([str(word) for word in command]).split()))


def program_figure(*command: object) -> float:
    (figure,) = program_figures(*command)
    return figure


def process_bytes(pid: int, line: str, file: str = "status") -> int:
    """A process's memory: "VmRSS" for what is resident, or "VmHWM" for the peak of that.

    "Pss" of "smaps_rollup" divides each page among the processes that share it.
    """
    words = Path(f"/proc/{pid}/{file}").read_text().split()
    return 1024 * int(words[words.index(f"{line}:") + 1])


def settle() -> None:
    """Waits until this process's OpenMP workers have stopped spinning. opd's stop sooner."""
    nap = 0.002
    for _ in range(500):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 4:
            return
    raise RuntimeError("threads of this process stay busy, and would take the daemon's cores")


def interleave(turns: Mapping[str, Turn], rounds: int) -> dict[str, float]:
    """Gives each contender a turn in each round, and returns the median of its turns."""
    figures: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds):
        for name, turn in turns.items():
            settle()
            figures[name].append(turn())
    return {name: statistics.median(own) for name, own in figures.items()}
