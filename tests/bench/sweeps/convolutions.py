"""Convolutions, their gradients and col2im."""

from functools import partial
from typing import Any

import torch

CHANNELS = 32


def convolution(n: int, axes: int = 2) -> dict[str, Any]:
    side = max(round((n / CHANNELS) ** (1 / axes)), 1)
    image = [1, CHANNELS, *[side] * axes]
    return {
        "input": torch.randn(image),
        "grad_output": torch.randn(image),
        "weight": torch.randn(CHANNELS, CHANNELS, *[3] * axes),
        "bias": torch.randn(CHANNELS),
        "bias_sizes": [CHANNELS],
        "stride": [1] * axes,
        "padding": [1] * axes,
        "dilation": [1] * axes,
        "transposed": False,
        "output_padding": [0] * axes,
        "groups": 1,
        "output_mask": [True] * 3,
    }


def col2im(n: int) -> dict[str, Any]:
    side = max(round((n / CHANNELS / 9) ** 0.5), 1)
    return {
        "self": torch.randn(1, CHANNELS * 9, side * side),
        "output_size": [side, side],
        "kernel_size": [3, 3],
        "dilation": [1, 1],
        "padding": [1, 1],
        "stride": [1, 1],
    }


ROWS = {
    "col2im": col2im,
    **{f"conv{n}d": partial(convolution, axes=n) for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": partial(convolution, axes=n) for n in (1, 2, 3)},
    "convolution": convolution,
    "convolution_backward": convolution,
}
