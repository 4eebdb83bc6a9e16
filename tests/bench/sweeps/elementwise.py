"""Elementwise operators."""

from collections.abc import Callable
from typing import Any

import torch

ROWS: dict[str, Callable[[int], dict[str, Any]]] = {
    "acosh": lambda n: {"self": torch.rand(n) + 1},
    "clamp": lambda _: {"min": 0.25, "max": 0.75},
    "clamp.Tensor": lambda n: {name: torch.rand(n) for name in ("self", "min", "max")},
    "div": lambda _: {"rounding_mode": "floor"},
    "elu": lambda n: {"self": torch.randn(n)},
    "hardtanh": lambda _: {"min_val": 0, "max_val": 6},
    "masked_fill": lambda n: {"self": torch.rand(n), "mask": torch.rand(n) < 0.5},
    "where": lambda n: {
        "condition": torch.rand(n) < 0.5,
        "self": torch.rand(n),
        "other": torch.rand(n),
    },
}
