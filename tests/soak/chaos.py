"""Callers check every answer while they and the kernel hosts are killed and stopped at random.

The seed fixes who is hit and what each process asks for, but not the moment in its work.
"""

import random
import time
from argparse import Namespace

from bench.report import Report
from soak.crew import Crew
from soak.rig import WIRES, Subject

BLOWS_BETWEEN_CHECKS = 10
LONGEST_PAUSE = 0.06


def run(options: Namespace, report: Report) -> None:
    chance = random.Random(options.seed)
    kills = 0
    with Subject(options.opd, "--threads", 2) as daemon:
        with Crew(daemon, chance, callers=3) as crew:
            # Killing a caller would hide its hung call, so one on each wire is only ever stopped.
            witnesses = crew.callers[: len(WIRES)]
            for blow in range(options.blows):
                if blow % BLOWS_BETWEEN_CHECKS == 0:
                    crew.settle()
                victim = chance.choice(chance.choice([crew.hosts, crew.callers]))
                if not (victim.stopped and victim not in witnesses):
                    crew.revive(victim)
                time.sleep(chance.uniform(0, LONGEST_PAUSE))
                crew.check()
                if victim.stopped or (victim not in witnesses and chance.randrange(2)):
                    crew.kill(victim)
                    kills += 1
                else:
                    crew.stop(victim)
                time.sleep(chance.uniform(0, LONGEST_PAUSE))
                for member in crew.members:
                    if chance.randrange(3):
                        crew.revive(member)
            crew.settle()
        right, excused = crew.total(lambda t: t.right), crew.total(lambda t: t.excused)
        left = daemon.leftovers()
    report.target(
        "chaos: no wrong answer, hung call or daemon exit",
        f"none in {kills:,} kills and {options.blows - kills:,} stops; {right:,} steps right, "
        f"{excused:,} failed for want of a host",
        met=right > 0,
    )
    report.target("chaos: everything given back", left or "all", met=not left)
