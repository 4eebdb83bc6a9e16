"""Whole models, run as programs and compared with PyTorch eager.

A check is a function `check_NAME(client, folder)` in one of MODULES. It has a daemon and an empty
folder to itself, and fails by raising. `--only NAME` selects it.
"""

import importlib
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

import opd

from .. import compiled

Check = Callable[[opd.Client, Path], None]

MODULES = ["real", "exported", "files"]  # the slowest first, so that the processes end together


def checks() -> dict[str, Check]:
    return {
        name.removeprefix("check_"): function
        for module in MODULES
        for name, function in vars(importlib.import_module(f"{__name__}.{module}")).items()
        if name.startswith("check_")
    } | compiled.checks()


def run(daemon: Path, seed: int, name: str) -> tuple[int, int]:
    """Gives passes and failures."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    warnings.simplefilter("ignore")  # PyTorch's, of its own tracing
    try:
        with (
            opd.start("--poll-us", 0, daemon=daemon) as client,
            tempfile.TemporaryDirectory() as at,
        ):
            checks()[name](client, Path(at))
    except Exception:
        rerun = f"./dev conformance --part models --only {name} --seed {seed}"
        print(f"FAIL {name}: {traceback.format_exc()}  rerun: {rerun}", flush=True)
        return 0, 1
    return 1, 0
