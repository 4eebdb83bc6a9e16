"""Decompositions that keep training, and PyTorch's own transformer layers, in the daemon."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """The mask doesn't depend on `x`, so PyTorch can draw it ahead of the round trip."""
    if train is False:
        return NotImplemented
    order = x.dim_order()  # eager mode draws in the order of memory
    blank = torch.empty([x.shape[dim] for dim in order], dtype=torch.bool, device=x.device)
    mask = aten.bernoulli.p(blank, 1 - p).permute([*map(order.index, range(x.dim()))])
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


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Any element of the mask but 0 hides a key. Its type 1 has a row for each sequence."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*p).unflatten(-1, (heads, -1)).transpose(1, 2) for p in parts)
    if mask is not None:
        mask = mask[:, None, None] == 0 if mask_type == 1 else mask == 0
    if need_weights:
        scores = q @ k.mT * (width // heads) ** -0.5
        odds = (scores if mask is None else scores.where(mask, -math.inf)).softmax(-1)
        mixed, weights = odds @ v, odds.mean(1) if average_weights else odds
    else:
        mixed, weights = functional.scaled_dot_product_attention(q, k, v, mask), q.new_empty(0)
    return functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


def _encoder_layer(*args: Any) -> Tensor:
    x, width, heads, *projections, use_gelu, norm_first, eps = args[:10]
    norm_1, norm_2, up, down = (args[i : i + 2] for i in range(10, 18, 2))
    mask, mask_type = (*args[18:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        rest: tuple[Any, ...] = (*projections, mask, False, False, mask_type)
        return _multi_head_attention(x, x, x, width, heads, *rest)[0]

    def feed(x: Tensor) -> Tensor:
        x = functional.linear(x, *up)
        return functional.linear(functional.gelu(x) if use_gelu else x.relu(), *down)

    for block, norm in (attend, norm_1), (feed, norm_2):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), *norm, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), *norm, eps)
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.native_dropout.default: _dropout,
    aten.true_divide.Tensor: aten.div.Tensor,
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}
