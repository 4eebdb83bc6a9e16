"""A row of the kernels suite, and a way to write one for each kind of work."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import functional

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor of normal random numbers, made only if its row is run."""

    shape: Shape
    dtype: str = "fp32"
    then: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor

    def make(self) -> torch.Tensor:
        return self.then(torch.randn(self.shape).to(DTYPES[self.dtype]))


@dataclass(frozen=True)
class Workload:
    name: str
    op: str
    function: Callable[..., Any]  # PyTorch's quickest way to it from Python
    arguments: list[Any]
    flop: int = 0
    keywords: dict[str, Any] = field(default_factory=dict)


def text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def image(shape: Shape, last: bool, dtype: str = "fp32") -> Input:
    return Input(shape, dtype, channels_last) if last else Input(shape, dtype)


def image_text(shape: Shape, last: bool) -> str:
    return text(shape) + " NHWC" * last


def linear(m: int, k: int, n: int, dtype: str = "fp32", *, bias: bool = False) -> Workload:
    inputs = [Input((m, k), dtype), Input((n, k), dtype), Input((n,), dtype) if bias else None]
    name = f"linear {m}x{k}x{n}{' +bias' * bias} {dtype}"
    return Workload(name, "linear", functional.linear, inputs, 2 * m * k * n)


def addmm(m: int, k: int, n: int) -> Workload:
    inputs = [Input((n,)), Input((m, k)), Input((k, n))]
    return Workload(f"addmm {m}x{k}x{n} fp32", "addmm", torch.addmm, inputs, 2 * m * k * n)


def dot(length: int, dtype: str) -> Workload:
    inputs = [Input((length,), dtype), Input((length,), dtype)]
    return Workload(f"dot {length} {dtype}", "dot", torch.dot, inputs, 2 * length)


def mm(m: int, k: int, n: int, dtype: str = "fp32", transposed: str = "NN") -> Workload:
    inputs = [
        Input(shape[::-1], dtype, torch.t) if letter == "T" else Input(shape, dtype)
        for shape, letter in zip([(m, k), (k, n)], transposed, strict=True)
    ]
    name = f"mm {m}x{k}x{n} {transposed} {dtype}"
    return Workload(name, "mm", torch.mm, inputs, 2 * m * k * n)


def bmm(batch: int, m: int, k: int, n: int) -> Workload:
    inputs = [Input((batch, m, k)), Input((batch, k, n))]
    name = f"bmm {batch}x({m}x{k}x{n}) fp32"
    return Workload(name, "bmm", torch.bmm, inputs, 2 * batch * m * k * n)


def attention(
    shape: Shape, keys: int, dtype: str = "fp32", kind: str = "", groups: int = 0
) -> Workload:
    """`shape` is batch, heads, queries and width. `kind` is "causal", "masked" or nothing."""
    batch, heads, queries, width = shape

    def by_head(length: int, count: int) -> Input:
        return Input((batch, length, count, width), dtype, lambda tensor: tensor.transpose(1, 2))

    mask = (
        Input((batch, 1, 1, keys), dtype, lambda tensor: tensor < 1) if kind == "masked" else None
    )
    inputs = [by_head(queries, heads), *(by_head(keys, groups or heads) for _ in "kv"), mask]
    name = f"attention {text(shape)} on {keys} {kind}{' grouped' * bool(groups)} {dtype}"
    return Workload(
        " ".join(name.split()),
        "scaled_dot_product_attention",
        functional.scaled_dot_product_attention,
        inputs,
        (2 if kind == "causal" else 4) * math.prod(shape) * keys,
        {"is_causal": kind == "causal", "enable_gqa": bool(groups)},
    )


def conv(
    shape: Shape, out: int, kernel: int, stride: int = 1, *, last: bool, groups: int = 1
) -> Workload:
    weight = out, shape[1] // groups, kernel, kernel
    inputs = [
        image(shape, last),
        image(weight, last),
        None,
        [stride] * 2,
        [kernel // 2] * 2,
        [1, 1],
        groups,
    ]
    pixels = math.prod((length - 1) // stride + 1 for length in shape[2:])
    target = "depthwise" if groups > 1 else f"to {out}"
    name = f"conv {kernel}x{kernel}/{stride} {image_text(shape, last)} {target} fp32"
    return Workload(name, "conv2d", torch.conv2d, inputs, 2 * shape[0] * pixels * math.prod(weight))


def batch_norm(shape: Shape, *, last: bool) -> Workload:
    statistics = [Input(shape[1:2], then=lambda tensor: tensor.abs() + 0.1) for _ in range(4)]
    arguments = [image(shape, last), *statistics, False, 0.1, 1e-5, False]
    name = f"batch_norm {image_text(shape, last)} fp32"
    return Workload(name, "batch_norm", torch.batch_norm, arguments)


def on_image(
    op: str, function: Callable[..., Any], shape: Shape, *rest: Any, last: bool
) -> Workload:
    return Workload(
        f"{op} {image_text(shape, last)} fp32", op, function, [image(shape, last), *rest]
    )


def softmax(rows: int, width: int, dim: int = -1, dtype: str = "fp32") -> Workload:
    name = f"softmax {rows}x{width} dim {dim} {dtype}"
    return Workload(name, "softmax.int", torch.softmax, [Input((rows, width), dtype), dim])


def layer_norm(rows: int, width: int, dtype: str = "fp32") -> Workload:
    arguments = [
        Input((rows, width), dtype),
        [width],
        Input((width,), dtype),
        Input((width,), dtype),
    ]
    return Workload(f"layer_norm {rows}x{width} {dtype}", "layer_norm", torch.layer_norm, arguments)


def rms_norm(rows: int, width: int, dtype: str) -> Workload:
    arguments = [Input((rows, width), dtype), [width], Input((width,), dtype), 1e-5]
    return Workload(f"rms_norm {rows}x{width} {dtype}", "rms_norm", torch.rms_norm, arguments)


def embedding(count: int, rows: int, width: int, dtype: str = "fp32") -> Workload:
    indices = Input((count,), then=lambda _: torch.randint(rows, (count,)))
    name = f"embedding {count} of {rows}x{width} {dtype}"
    return Workload(name, "embedding", torch.embedding, [Input((rows, width), dtype), indices])


def append(shape: Shape, dtype: str) -> Workload:
    """One more token for a cache of batch, heads, length and width."""
    parts = [Input(shape, dtype), Input((*shape[:2], 1, shape[3]), dtype)]
    return Workload(f"cat {text(shape)} and 1 {dtype}", "cat", torch.cat, [parts, 2])


def cache_update(shape: Shape, tokens: int, dtype: str) -> Workload:
    """Writes tokens into a cache of batch, heads, length and width."""
    places = Input((tokens,), then=lambda _: torch.arange(tokens))
    arguments = [Input(shape, dtype), 2, places, Input((*shape[:2], tokens, shape[3]), dtype)]
    name = f"index_copy_ {tokens} into {text(shape)} {dtype}"
    return Workload(name, "index_copy_", torch.Tensor.index_copy_, arguments)


def on_one(
    op: str, function: Callable[..., Any], tensor: Input, *rest: Any, **keywords: Any
) -> Workload:
    details = [op.partition(".")[0], text(tensor.shape), *rest, *keywords.values(), tensor.dtype]
    name = " ".join(str(detail).removeprefix("torch.") for detail in details)
    return Workload(name, op, function, [tensor, *rest], keywords=keywords)


def on_two(op: str, name: str, left: Input, right: Input) -> Workload:
    name = " ".join(f"{op} {text(left.shape)} {name} {left.dtype}".split())
    return Workload(name, f"{op}.Tensor", getattr(torch, op), [left, right])
