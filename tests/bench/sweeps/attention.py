"""Attention and distances, where `n` counts scores or distances."""

import math
from typing import Any

import torch


def attention(n: int) -> dict[str, Any]:
    shape = (1, 4, math.isqrt(n // 4), 32)
    return {name: torch.randn(shape) for name in ("query", "key", "value")}


def cdist(n: int) -> dict[str, Any]:
    x1, x2 = torch.randn(2, math.isqrt(n), 32)
    return {"x1": x1, "x2": x2, "p": 2.0, "compute_mode": None}


ROWS = {
    "_cdist_forward": cdist,
    "_pdist_forward": lambda n: {"self": torch.randn(math.isqrt(2 * n), 32)},
    "_scaled_dot_product_flash_attention_for_cpu": attention,
    "scaled_dot_product_attention": attention,
}
