"""Softmax, the norms and their gradients."""

from collections.abc import Callable
from typing import Any

import torch

Arguments = dict[str, Any]
WIDTH, CHANNELS, SIDE, GROUPS = 512, 32, 14, 8


def rows(n: int) -> torch.Tensor:
    return torch.randn(max(n // WIDTH, 1), WIDTH)


def affine(length: int) -> Arguments:
    return {"weight": torch.randn(length), "bias": torch.randn(length), "eps": 1e-5}


def layer_norm(n: int) -> Arguments:
    return {"input": rows(n), "normalized_shape": [WIDTH]} | affine(WIDTH)


def group_norm(n: int) -> Arguments:
    samples = max(n // (CHANNELS * SIDE * SIDE), 1)
    sizes = {"N": samples, "C": CHANNELS, "HxW": SIDE * SIDE, "group": GROUPS}
    return {"input": torch.randn(samples, CHANNELS, SIDE, SIDE)} | sizes | affine(CHANNELS)


def batch_norm(n: int) -> Arguments:
    running = {"running_mean": torch.zeros(CHANNELS), "running_var": torch.ones(CHANNELS)}
    return group_norm(n) | running | {"training": True, "momentum": 0.1, "cudnn_enabled": False}


def backward(forward: Callable[[int], Arguments], groups: int) -> Callable[[int], Arguments]:
    def row(n: int) -> Arguments:
        arguments = forward(n)
        source = arguments["input"]
        statistics = {name: torch.rand(len(source), groups) for name in ("mean", "rstd")}
        gradient = {"grad_out": torch.randn_like(source), "output_mask": [True] * 3}
        return arguments | statistics | gradient

    return row


ROWS: dict[str, Callable[[int], Arguments]] = {
    "_log_softmax": lambda _: {"half_to_float": False},
    "_log_softmax_backward_data": lambda _: {"input_dtype": torch.float32},
    "_native_batch_norm_legit": batch_norm,
    "_native_batch_norm_legit_no_training": batch_norm,
    "_softmax": lambda _: {"half_to_float": False},
    "batch_norm": batch_norm,
    "layer_norm": layer_norm,
    "native_group_norm": group_norm,
    "native_group_norm_backward": backward(group_norm, GROUPS),
    "native_layer_norm": layer_norm,
    "native_layer_norm_backward": backward(layer_norm, 1),
    "rms_norm": layer_norm,
}
