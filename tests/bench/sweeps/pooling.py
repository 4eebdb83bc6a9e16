"""Pooling, padding and resampling."""

from collections.abc import Callable
from typing import Any

import torch

Arguments = dict[str, Any]
SIDES = {1: [400], 2: [28, 28], 3: [8, 12, 12]}


def images(n: int, dims: int) -> torch.Tensor:
    return torch.randn(1, max(n // torch.Size(SIDES[dims]).numel(), 1), *SIDES[dims])


def row(dims: int, name: str = "self", **others: Any) -> Callable[[int], Arguments]:
    return lambda n: {name: images(n, dims)} | others


def window(dims: int) -> Arguments:
    return {"kernel_size": [3] * dims, "stride": [2] * dims, "padding": [1] * dims}


def backward(n: int) -> Arguments:
    self = images(n, 2)
    pooled, indices = torch.ops.aten.max_pool2d_with_indices(self, **window(2))
    options = {"dilation": [1, 1], "ceil_mode": False, "count_include_pad": True}
    tensors = {"grad_output": pooled, "self": self, "indices": indices}
    return tensors | window(2) | options | {"divisor_override": None}


def grid_sampler_2d(n: int) -> Arguments:
    batch = max(n // (3 * 32 * 32), 1)
    tensors = {"input": torch.randn(batch, 3, 32, 32), "grid": torch.rand(batch, 32, 32, 2) * 2 - 1}
    return tensors | {"interpolation_mode": 0, "padding_mode": 0, "align_corners": False}


UPSAMPLE = row(2, "input", output_size=[56, 56], align_corners=False, scale_factors=None)

ROWS = {
    "_adaptive_avg_pool2d": row(2, output_size=[6, 6]),
    "_adaptive_avg_pool2d_backward": backward,
    "_adaptive_avg_pool3d": row(3, output_size=[3, 5, 5]),
    "adaptive_avg_pool1d": row(1, output_size=[64]),
    "adaptive_avg_pool2d": row(2, output_size=[1, 1]),
    "avg_pool1d": row(1, **window(1)),
    "avg_pool2d": row(2, **window(2)),
    "avg_pool2d_backward": backward,
    "avg_pool3d": row(3, **window(3)),
    "constant_pad_nd": row(2, pad=[2] * 4),
    "grid_sampler_2d": grid_sampler_2d,
    "max_pool2d": row(2, **window(2)),
    "max_pool2d_with_indices": row(2, **window(2)),
    "max_pool2d_with_indices_backward": backward,
    "max_pool3d": row(3, **window(3)),
    "max_pool3d_with_indices": row(3, **window(3)),
    "reflection_pad1d": row(1, padding=[2] * 2),
    "reflection_pad2d": row(2, padding=[2] * 4),
    "reflection_pad3d": row(3, padding=[2] * 6),
    "replication_pad1d": row(1, padding=[2] * 2),
    "replication_pad2d": row(2, padding=[2] * 4),
    "replication_pad3d": row(3, padding=[2] * 6),
    "upsample_bilinear2d": UPSAMPLE,
    "upsample_nearest2d": UPSAMPLE,
}
