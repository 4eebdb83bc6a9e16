"""A program's convolution does the calls that follow it, unless someone could tell."""

import numpy as np
import pytest

from harness import Code, array, tensor
from support import GO_ON, refused

BLOCK = """program(Tensor x) -> Tensor
  %w = weight "w"
  %mean = weight "mean"
  %var = weight "var"
  %a = call aten::conv2d(%x, %w, None, [1, 1], [1, 1])
  %b = call aten::batch_norm(%a, %mean, %var, %mean, %var, False, 0.1, 1e-5, False)
  %c = call aten::add.Tensor(%x, %b)
  %d = call aten::relu(%c)
  return %d
"""
CALLS = ["aten::convolution", "aten::batch_norm", "aten::add.Tensor", "aten::relu"]


def uniform(*shape):
    return tensor(np.random.default_rng(sum(shape)).random(shape, np.float32) - 0.5)


def load_block(peer, **fields):
    weights = {"w": uniform(24, 24, 3, 3), "mean": uniform(24), "var": tensor([0.5] * 24)}
    return peer.ask("load", text=BLOCK, tensors=weights, name="block", **fields)["op"]


@pytest.mark.parametrize("publish", [False, True])
def test_a_mode_sees_each_call_and_the_result_is_the_same(peer, publish):
    op, x = load_block(peer, publish=publish), uniform(2, 24, 9, 10)
    (fused,) = peer.call(op, x)
    assert 0 < np.count_nonzero(array(fused)) < array(fused).size
    seen = []
    peer.ask("create_mode", name="m")
    peer.register(lambda invoke: seen.append(invoke.op) or GO_ON, key="Python", mode="m")
    assert peer.call(op, x, modes=["m"]) == [fused]
    assert [name for name in seen if name != "aten::conv2d"] == CALLS
    if publish:
        peer.ask("unload", name="block")


@pytest.mark.parametrize("name", ["aten::conv2d", *CALLS])
def test_an_override_of_any_call_is_run(peer, name):
    op, x = load_block(peer), uniform(1, 24, 8, 8)
    before = peer.call(op, x)
    seen = []
    peer.register(lambda call: seen.append(call.op) or GO_ON, op=name, key="CPU", override=True)
    assert peer.call(op, x) == before
    assert seen == [name]


@pytest.mark.flags("--max-memory", "6M")
def test_a_fused_block_needs_no_room_for_what_is_between_its_calls(peer):
    op = load_block(peer)
    peer.call("ones", [1, 24, 150, 150], keep=[1])
    peer.call(op, {"id": 1}, keep=[2])
    peer.ask("free", ids=[2])
    peer.register(lambda _: GO_ON, op="convolution", key="CPU", override=True)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-memory"):
        peer.call(op, {"id": 1}, keep=[2])
