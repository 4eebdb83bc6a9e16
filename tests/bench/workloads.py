"""The rows of the kernels suite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
MILLION = 1 << 20


@dataclass(frozen=True)
class Input:
    """A tensor of normal random numbers, made only if its row is run."""

    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    transposed: bool = False

    def make(self) -> torch.Tensor:
        tensor = torch.randn(self.shape).to(self.dtype)
        return tensor.t() if self.transposed else tensor


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    function: Callable[..., torch.Tensor]  # PyTorch's quickest way to it from Python
    arguments: list[Any]
    flop: int = 0


def linear(rows: int, width: int, dtype: str = "fp32") -> Workload:
    inputs = [Input((rows, width), DTYPES[dtype]), Input((width, width), DTYPES[dtype])]
    name = f"linear {rows}x{width}x{width} {dtype}"
    return Workload(name, "linear", torch.nn.functional.linear, inputs, 2 * rows * width * width)


def dot(length: int, dtype: str) -> Workload:
    inputs = [Input((length,), DTYPES[dtype])] * 2
    return Workload(f"dot {length} {dtype}", "dot", torch.dot, inputs, 2 * length)


def mm(m: int, k: int, n: int, dtype: str = "fp32") -> Workload:
    inputs = [Input((m, k), DTYPES[dtype]), Input((k, n), DTYPES[dtype])]
    return Workload(f"mm {m}x{k}x{n} {dtype}", "mm", torch.mm, inputs, 2 * m * k * n)


def bmm(batch: int, m: int, k: int, n: int) -> Workload:
    inputs = [Input((batch, m, k)), Input((batch, k, n))]
    return Workload(f"bmm {batch}x({m}x{k}x{n})", "bmm", torch.bmm, inputs, 2 * batch * m * k * n)


def softmax(rows: int, width: int, dim: int = -1, dtype: str = "fp32") -> Workload:
    arguments = [Input((rows, width), DTYPES[dtype]), dim]
    name = f"softmax {rows}x{width} dim {dim} {dtype}"
    return Workload(name, "softmax.int", torch.softmax, arguments)


def layer_norm(rows: int, width: int, dtype: str = "fp32") -> Workload:
    affine = Input((width,), DTYPES[dtype])
    arguments = [Input((rows, width), DTYPES[dtype]), [width], affine, affine]
    return Workload(f"layer_norm {rows}x{width} {dtype}", "layer_norm", torch.layer_norm, arguments)


def sum_along(rows: int, width: int, dim: int, dtype: str = "fp32") -> Workload:
    arguments = [Input((rows, width), DTYPES[dtype]), [dim]]
    return Workload(
        f"sum {rows}x{width} dim {dim} {dtype}", "sum.dim_IntList", torch.sum, arguments
    )


def add(name: str, left: Input, right: Input) -> Workload:
    return Workload(f"add {name}", "add.Tensor", torch.add, [left, right])


FLAT, SQUARE = Input((MILLION,)), Input((1024, 1024))
PEAK_WORKLOAD = mm(1024, 1024, 1024)

WORKLOADS = [
    *(linear(1, width, dtype) for width in (512, 4096) for dtype in DTYPES),
    *(dot(MILLION, dtype) for dtype in DTYPES),
    mm(256, 256, 256),
    PEAK_WORKLOAD,
    mm(128, 768, 3072),
    mm(197, 771, 1001),
    linear(8, 1024),
    linear(100, 1024),
    bmm(16, 128, 64, 128),
    softmax(2048, 1000),
    layer_norm(2048, 1000),
    Workload(f"exp {MILLION}", "exp", torch.exp, [FLAT]),
    Workload(f"gelu {MILLION}", "gelu", torch.nn.functional.gelu, [FLAT]),
    add(str(MILLION), FLAT, FLAT),
    add("1024x1024 broadcast", SQUARE, Input((1024,))),
    add("1024x1024 transposed", SQUARE, Input((1024, 1024), transposed=True)),
    sum_along(2048, 1000, 0),
    sum_along(2048, 1000, 1),
]
