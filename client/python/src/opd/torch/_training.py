"""Decompositions that keep the work of training in the daemon."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """The mask doesn't depend on `x`, so PyTorch can draw it ahead of the round trip."""
    if train is False:
        return NotImplemented
    strides = torch.empty_like(x).stride()
    blank = torch.empty_strided(x.shape, strides, dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p)
    return x * mask * (0.0 if p == 1 else 1 / (1 - p)), mask


def _attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's fused forward refuses dropout, so `dropout_p` is 0."""
    dtype, heads, groups = query.dtype, key.shape[1], query.shape[1] // key.shape[1]
    grad, query, key, value, out = (t.to(logsumexp.dtype) for t in (grad, query, key, value, out))
    if groups != 1:
        key, value = (t.repeat_interleave(groups, 1) for t in (key, value))
    scale = 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ key.mT * scale
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(later, -math.inf)
    odds = (scores - logsumexp.unsqueeze(-1)).exp()
    slopes = odds * (grad @ value.mT - (grad * out).sum(-1, keepdim=True)) * scale
    of_key, of_value = slopes.mT @ query, odds.mT @ grad
    if groups != 1:
        of_key, of_value = (t.unflatten(1, (heads, groups)).sum(2) for t in (of_key, of_value))
    return (slopes @ key).to(dtype), of_key.to(dtype), of_value.to(dtype)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}
