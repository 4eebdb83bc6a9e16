"""What is running. The tests have a PID namespace of their own, so all of it is theirs."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE = 120


def running() -> dict[int, list[str]]:
    """Each process's command line. A zombie has none, and is left out."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if words := file.read_text(errors="replace").replace("\0", " ").split():
                found[int(file.parent.name)] = words
    return found


def daemons() -> dict[str, int]:
    """Each daemon's process id, by its socket."""
    program = os.environ["OPD_DAEMON"]
    return {words[-1]: pid for pid, words in running().items() if words[0] == program}


def parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def traces() -> list[object]:
    """The daemons, their watchers and their folders, and the actors of opd.ray."""
    marks = os.environ["OPD_DAEMON"], "ray::_Node"
    commands = (" ".join(words) for pid, words in running().items() if pid != 1)
    ours = [command for command in commands if any(mark in command for mark in marks)]
    return [*ours, *Path(os.environ["TMPDIR"]).glob("opd-*")]


def await_equal(probe: Callable[[], object], want: object) -> None:
    end = time.monotonic() + PATIENCE
    while (got := probe()) != want:
        assert time.monotonic() < end, got
        time.sleep(0.1)
