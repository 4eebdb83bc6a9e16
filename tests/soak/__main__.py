"""Runs long tests of opd, and exits with 1 unless every target holds."""

import argparse
import os
import signal
import sys
import traceback
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before numpy is loaded: a process that forks has none

from bench.report import Report
from harness import build_folder
from soak import chaos, connections, load, neighbour, replicas, scale
from soak.long_form import long_form
from soak.rig import WIRES

PARTS = {
    "chaos": chaos.run,
    "load": load.run,
    "connections": connections.run,
    "neighbour": neighbour.run,
    "scale": scale.run,
    "replicas": replicas.run,
    "faults": long_form("faults: each failed allocation is survived", "test_allocation_faults.py"),
    "registry": long_form("registry: it agrees with its model", "test_registry_model.py"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)} (default: all)")
    add("--seed", type=int, default=1, help="of chaos and load (default: %(default)s)")
    add("--blows", type=int, default=1000, help="kills and stops in chaos (default: %(default)s)")
    add(
        "--minutes",
        type=float,
        default=15,
        help=f"of load; under {load.SHORTEST_JUDGED_MINUTES}, memory is not judged "
        "(default: %(default)s)",
    )
    add("--connections", type=int, default=5000, help="on each wire (default: %(default)s)")
    add("--wire", choices=WIRES, action="append", help="of connections (default: all)")
    add("--opd", type=Path, default=build_folder() / "opd", help="the daemon to test")
    options = parser.parse_intermixed_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"no part '{part}': expected some of {', '.join(PARTS)}")
    for name in "blows", "minutes", "connections":
        if not getattr(options, name) > 0:
            parser.error(f"--{name}: expected a number above 0")
    if not options.opd.is_file():
        parser.error(f"--opd: no file {options.opd}")
    options.opd = options.opd.resolve()
    # AddressSanitizer holds freed memory back, so what is resident says nothing.
    options.sanitized = b"__asan_init" in options.opd.read_bytes()
    return options


def main() -> int:
    options = parse()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    report = Report(None)
    try:
        for part in options.parts or PARTS:
            print(f"soak: {part}", file=sys.stderr, flush=True)
            try:
                PARTS[part](options, report)
            except Exception as error:
                traceback.print_exc()
                report.target(f"{part}: runs to its end", repr(error)[:100], met=False)
    except KeyboardInterrupt:
        report.target("not interrupted", "interrupted", met=False)
        report.print_targets()
        return 130
    return 0 if report.print_targets() else 1


if __name__ == "__main__":
    sys.exit(main())
