"""Mixed load at a steady pace, with clients that come and go, while the daemon's memory is read."""

import random
import statistics
import time
from argparse import Namespace

from bench.report import Report, megabytes
from soak.crew import Crew, cpu_seconds
from soak.rig import WIRES, Subject

CALLERS = 2
CORES = 0.25
"""For the callers. The daemon and the hosts take about as much again."""
SAMPLE_SECONDS = 0.1
SAMPLES_BETWEEN_KILLS = 10
STRETCHES = 5
"""The run is cut into so many, of which the first is the warm-up."""
SHORTEST_JUDGED_MINUTES = 2
TOLERANCE = 0.05


def run(options: Namespace, report: Report) -> None:
    chance = random.Random(options.seed)
    samples: list[int] = []
    began, spent = time.monotonic(), cpu_seconds()
    with Subject(options.opd, "--threads", 2) as daemon:
        with Crew(daemon, chance, CALLERS, busy=CORES / (CALLERS * len(WIRES))) as crew:
            crew.settle()
            end = time.monotonic() + 60 * options.minutes
            while time.monotonic() < end or len(samples) < STRETCHES:
                if len(samples) % SAMPLES_BETWEEN_KILLS == 0:
                    crew.check()
                    crew.kill(victim := chance.choice(crew.members))
                    crew.revive(victim)
                time.sleep(SAMPLE_SECONDS)
                samples.append(daemon.resident())
            crew.settle()
        left = daemon.leftovers()
    cores = (cpu_seconds() - spent) / (time.monotonic() - began)
    right, connections = crew.total(lambda t: t.right), crew.total(lambda t: t.connections)
    report.target(
        "load: no wrong answer or daemon exit",
        f"none in {options.minutes:g} minutes: {right:,} steps on {connections:,} connections, "
        f"with {cores:.2f} cores",
        met=right > 0,
    )
    if options.minutes >= SHORTEST_JUDGED_MINUTES and not options.sanitized:
        size = len(samples) // STRETCHES
        medians = [statistics.median(samples[i * size :][:size]) for i in range(1, STRETCHES)]
        spread = max(medians) / min(medians) - 1
        report.target(
            f"load: resident memory flat within {TOLERANCE:.0%} after warm-up",
            f"{spread:.1%}: {', '.join(map(megabytes, medians))}",
            met=spread <= TOLERANCE,
        )
    report.target("load: descriptors, handles and bytes given back", left or "all", met=not left)
