"""Where the elements of PyTorch's tensors lie in memory."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._arrays import Array
from ._text import DTYPES

NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in DTYPES}


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last."""
    last = 0
    for size, stride in zip(shape, strides, strict=True):
        if not size:
            return 0
        last += (size - 1) * stride
    return last + 1


def bytes_in(tensor: Tensor) -> int:
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    return _span(tensor.shape, tensor.stride()) * int(tensor.itemsize)


def write_back(weight: Tensor, span: Array) -> None:
    """By element, since any gaps between them belong to other tensors."""
    flat = torch.frombuffer(span, dtype=weight.dtype)
    weight.detach().copy_(flat.as_strided(weight.shape, weight.stride()))
