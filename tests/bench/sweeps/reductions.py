"""Reductions. PyTorch's `equal` stops at the first difference, so it gets none."""

from collections.abc import Callable
from typing import Any

import torch

ROWS: dict[str, Callable[[int], dict[str, Any]]] = {
    "equal": lambda n: {"self": torch.ones(n), "other": torch.ones(n)},
}
