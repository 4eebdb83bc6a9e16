"""Measures opd beside its peers, and prints Markdown tables and each target as met or missed."""

import argparse
import sys
from pathlib import Path

from harness import build_folder

from . import calls, clients, kernels, layers, models, peaks, sweep
from .report import Report

SUITES = {
    "kernels": kernels,
    "peaks": peaks,
    "sweep": sweep,
    "calls": calls,
    "clients": clients,
    "layers": layers,
    "models": models,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, default=build_folder(), help="the build folder")
    suites = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        own = suites.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        add = own.add_argument
        add("--only", action="append", metavar="REGEX", help="rows to run; repeatable")
        add("--rounds", type=int, default=5, help="turns for each side (default: %(default)s)")
        add("--strict", action="store_true", help="exit with 1 if a target is missed")
        suite.add_options(own)
    options = parser.parse_args()
    report = Report(options.only)
    SUITES[options.suite].run(options, report)
    if not report.rows:
        sys.exit("bench: no row is selected")
    all_met = report.print_targets()
    return 1 if options.strict and not all_met else 0


if __name__ == "__main__":
    sys.exit(main())
