"""Models under `torch.compile(backend="opd")`, against eager mode. The package must be installed,
for its entry point."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import opd

from . import graphs, process, real, tcp, weights  # noqa: F401 (they fill CHECKS)
from .rig import CHECKS, Check


def _run(check: Check, client: opd.Client, folder: Path) -> None:
    torch.compiler.reset()
    with warnings.catch_warnings(), mock.patch.dict(os.environ, OPD_SOCKET=client.socket):
        warnings.filterwarnings("error", "opd:")  # so nothing runs in PyTorch unnoticed
        check(client)


def checks() -> dict[str, Callable[[opd.Client, Path], None]]:
    return {f"compiled_{check.__name__}": partial(_run, check) for check in CHECKS}
