"""A program's product does the elementwise calls that follow it, unless someone could tell."""

import numpy as np
import pytest

from harness import Code, tensor
from support import GO_ON, refused

PRODUCTS = [
    "linear(%x, %w, %bias)",
    "linear(%x, %w)",
    "addmm(%bias, %x, %w, beta=2, alpha=0.5)",
    "mm(%x, %w)",
    "matmul(%x, %w)",
]
ENDINGS = [
    ["gelu(%_)"],
    ['gelu_(%_, approximate="tanh")', "add.Tensor(%_, %x)"],
    ["silu(%_)", "mul.Tensor(%x, %_)", "relu_(%_)", "add_.Tensor(%_, %x)"],
    ["add.Tensor(%x, %_)", "relu(%_)"],
    ["add.Tensor(%x, %_, alpha=3)"],
    ["relu(%_)", "add.Tensor(%_, %bias)"],
    ["mul.Tensor(%_, 0.1)"],
]


def uniform(*shape, dtype="float32"):
    values = np.random.default_rng(sum(shape)).random(shape) - 0.5
    return tensor(values.astype(dtype))


def load(peer, calls, width, dtype="float32", **fields):
    lines = ["program(Tensor x) -> Tensor", '%w = weight "w"', '%bias = weight "bias"']
    for i, call in enumerate(calls):
        lines.append(f"%r{i} = call aten::{call.replace('%_', f'%r{i - 1}')}")
    text = "\n".join([*lines, f"return %r{len(calls) - 1}"])
    weights = {"w": uniform(width, width, dtype=dtype), "bias": uniform(width, dtype=dtype)}
    return peer.ask("load", text=text, tensors=weights, **fields)["op"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (2, 530), (70, 130)])
def test_a_mode_sees_each_call_and_the_result_is_the_same(peer, dtype, rows, width):
    x, seen = uniform(rows, width, dtype=dtype), []
    peer.ask("create_mode", name="m")
    peer.register(lambda invoke: seen.append(invoke.op) or GO_ON, key="Python", mode="m")
    for i, ending in enumerate(ENDINGS):
        calls = [PRODUCTS[(i + rows) % len(PRODUCTS)], *ending]
        op = load(peer, calls, width, dtype, name="layer", publish=True)
        seen.clear()
        assert peer.call(op, x) == peer.call(op, x, modes=["m"]), calls
        assert seen == ["aten::" + call.partition("(")[0] for call in calls]
        peer.ask("unload", name="layer")


@pytest.mark.parametrize(
    ("calls", "shape", "why"),
    [
        (["linear(%x, %w)", "relu(%_)"], (2, 5), "'weight': expected 5 columns"),
        (["mm(%x, %w)", "relu(%_)"], (2, 2, 4), "'self': expected 2 dimensions"),
        (["mm(%x, %w)", 'gelu(%_, approximate="nearly")'], (2, 4), "'approximate'"),
    ],
)
def test_a_wrong_argument_is_reported_by_its_own_call(peer, calls, shape, why):
    op = load(peer, calls, 4)
    with refused(Code.INVALID_ARGUMENT, why):
        peer.call(op, uniform(*shape))


@pytest.mark.flags("--max-memory", "6M")
@pytest.mark.parametrize("product", PRODUCTS)
def test_a_fused_product_needs_no_room_for_what_is_between_its_calls(peer, product):
    op = load(peer, [product, "gelu(%_)", "add.Tensor(%x, %_)"], 16)
    peer.call("ones", [35000, 16], keep=[1])
    peer.call(op, {"id": 1}, keep=[2])
    peer.ask("free", ids=[2])
    peer.register(lambda _: GO_ON, op="gelu", key="CPU", override=True)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-memory"):
        peer.call(op, {"id": 1}, keep=[2])
