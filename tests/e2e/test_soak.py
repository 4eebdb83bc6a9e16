"""Short forms of `./dev soak`, each in a process of its own since it forks."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import build_folder
from soak.rig import WIRES, wait_until
from support import ROOT


@pytest.fixture
def soak(folder):
    """Starts a run in a session of its own, which must be empty once the run has ended."""
    runs = []

    def start(*words):
        env = {"PYTHONPATH": ROOT / "tests", "OPD_BUILD": build_folder(), "TMPDIR": folder}
        command = [sys.executable, "-m", "soak", *map(str, words)]
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        runs.append(subprocess.Popen(command, env=os.environ | env, **options))
        return runs[-1]

    yield start
    for run in runs:
        with run:
            run.terminate()
        assert not states(run)


def states(run):
    """Of the processes in the run's session."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            state, _, _, session, *_ = stat.read_text().rpartition(")")[2].split()
            found += [state] * (int(session) == run.pid)
    return found


def test_the_targets_of_chaos_load_and_connections_hold(soak):
    """All at once, since they mostly wait."""
    forms = ["chaos --blows 20", "load --minutes 0.02"]
    forms += [f"connections --connections 100 --wire {wire}" for wire in WIRES]
    for run in [soak(*form.split()) for form in forms]:
        table, _ = run.communicate()
        assert run.returncode == 0, table
        assert " met |" in table


def test_an_interrupted_run_leaves_no_process_though_some_were_stopped(soak, folder):
    run = soak("chaos")
    assert wait_until(lambda: "T" in states(run), patience=60)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert not states(run)
    assert not list(folder.iterdir())
