"""The table of limits, as the daemon gives it, against the docs and the tests."""

import os
import re
import subprocess
from pathlib import Path

from support import ROOT

PAGE = ROOT / "docs/limits.md"
BEGIN, END = "<!-- From opd --help, by tests/e2e/test_limit_table.py. -->\n", "<!-- End -->\n"
MESSAGE_TOTALS = [
    "max_all_arriving",
    "max_all_pending_memory",
    "max_snapshot_memory",
    "max_all_unread",
]


def tables(build):
    text = subprocess.check_output([build / "opd", "--help"], text=True, timeout=60)
    flagged, fixed = text.partition("\nLimits.")[2].split("\nFixed limits.")
    lines = []
    for heading, part in ("Flag | Default", flagged), ("Fixed limit | Value", fixed):
        rows = re.findall(r"^  (--\S+ [A-Z]+|\w+) +(.*) \((.*)\)$", part, re.MULTILINE)
        assert len(rows) == part.count("\n  ")
        lines += ["", f"| {heading} | Bounds |", "|---|---|---|"]
        lines += [f"| `{name}` | {value} | {what} |" for name, what, value in rows]
    return "\n".join([*lines, "", ""])


def test_the_docs_have_the_daemons_table(build):
    before, _, rest = PAGE.read_text().partition(BEGIN)
    wanted = before + BEGIN + tables(build) + END + rest.partition(END)[2]
    if os.environ.get("OPD_REWRITE"):
        PAGE.write_text(wanted)
    is_current = PAGE.read_text() == wanted
    assert is_current, "docs/limits.md is stale: run OPD_REWRITE=1 ./dev test -k daemons_table"


def test_every_limit_has_a_test_at_its_edge(peer):
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r'"(\w+)"', "".join(re.findall(r"\bedge\((.*?)\)", sources))))
    assert set(peer.ask("info")["limits"]) == tested, "mark a test of each with support.edge"


def test_the_defaults_leave_some_of_the_machines_memory(peer):
    limits = peer.ask("info")["limits"]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert limits["max_memory"] + limits["max_segment_memory"] // 4 <= memory * 5 / 8
    assert all(limits[name] <= memory / 8 for name in MESSAGE_TOTALS)
    assert limits["max_memory"] / 2 < limits["max_client_memory"] < limits["max_memory"]


def test_the_totals_make_room_for_the_largest_message(start, peer):
    memory = 2 * peer.ask("info")["limits"]["max_memory"]
    largest = min(memory // 10, 1 << 31)
    limits = start(f"--max-message={largest}").connect().ask("info")["limits"]
    assert all(limits[name] > largest for name in MESSAGE_TOTALS)
