"""End-to-end tests that do much more under $OPD_SOAK."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from bench.report import Report

ROOT = Path(__file__).parents[2]


def long_form(target: str, file: str) -> Callable[[Namespace, Report], None]:
    def run(_: Namespace, report: Report) -> None:
        command = [sys.executable, "-m", "pytest", "--numprocesses", "auto", f"tests/e2e/{file}"]
        env = os.environ | {"OPD_SOAK": "1"}
        with subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, process_group=0
        ) as pytest:
            try:
                output, _errors = pytest.communicate()
            except KeyboardInterrupt:
                os.killpg(pytest.pid, signal.SIGKILL)  # with its workers and their daemons
                raise
        if pytest.returncode:
            print(output, file=sys.stderr)
        report.target(target, output.strip().rpartition("\n")[2], met=pytest.returncode == 0)

    return run
