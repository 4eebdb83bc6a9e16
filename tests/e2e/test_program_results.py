"""What a program gives back is held to the same rules as a client's kernel, whoever called it."""

import pytest

from harness import Code, tensor
from support import held, refused, values
from test_programs import UNARY, load


def cover(peer, op, key, signature, *lines, **fields):
    name = load(peer, signature, *lines, **fields)
    return peer.register(op=op, key=key, kind="program", program=name, override=True)


def test_a_number_comes_back_as_a_fresh_tensor(peer):
    assert peer.call(load(peer, UNARY, "return 3"), [1])[0]["dtype"] == "int64"
    op = load(peer, UNARY, "%y = call aten::contiguous(3)", "return %y")
    peer.call(op, [1], keep=[1])
    peer.call("neg_", {"id": 1})
    assert (held(peer, 1), values(peer.call(op, [1]))) == (-3, 3)


def test_a_kernels_view_is_of_no_weight_and_no_other_argument(peer):
    signature = "(Tensor(a) x, Tensor other) -> Tensor(a)"
    peer.ask("define", schema="t::view" + signature)
    for id in (1, 2, 3):
        peer.ask("put", id=id, tensor=tensor([id]))
    for result in ("%x", "%other", "%w"):
        lines = '%w = weight "w"', f"return {result}"
        cover(peer, "t::view", "CPU", signature, *lines, tensors={"w": {"id": 3}})
        (view,) = peer.call("t::view", {"id": 1}, {"id": 2}, keep=True)
        peer.call("zero_", {"id": view["id"]})
    assert [held(peer, id) for id in (1, 2, 3)] == [[0], [2], [3]]


def test_an_out_is_replaced_only_if_it_is_resized(peer):
    signature = "(Tensor x, *, Tensor(a!) out) -> Tensor(a!)"
    op = load(peer, signature, "%y = call aten::neg(%x)", "return %y")
    peer.ask("put", id=1, tensor=tensor([0]))
    with refused(Code.INVALID_ARGUMENT, "return 1", "'out'"):
        peer.call(op, tensor([1]), kwargs={"out": {"id": 1}})
    peer.call(op, tensor([1, 2]), kwargs={"out": {"id": 1}})
    assert held(peer, 1) == [-1, -2]
    levels = [peer.ask("create_level", size=2)]
    peer.call("opd::batch", tensor([[1], [2]]), levels=levels, keep=[2])
    with refused(Code.INVALID_ARGUMENT, "return 1", "'out'"):
        peer.call(op, tensor([1, 2]), kwargs={"out": {"id": 2}}, levels=levels)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("%x, %dim", None),
        ("%x, 5", "batch size"),
        ("3, 0", "batch size"),
        ("None, 0", "Tensor"),
        ("%x, [0]", "int"),
    ],
)
def test_a_batching_rule_is_checked(peer, result, cause):
    signature = "(Tensor x, int? dim) -> (Tensor, int?)"
    cover(peer, "neg", "BatchRule", signature, f"return {result}")
    levels = [peer.ask("create_level", size=2)]
    peer.call("opd::batch", [1, 2], levels=levels, keep=[1])
    if cause:
        with refused(Code.INTERNAL if "batch" in cause else Code.INVALID_ARGUMENT, cause):
            peer.call("neg", {"id": 1}, levels=levels, keep=[2])
    else:
        peer.call("neg", {"id": 1}, levels=levels, keep=[2])
        assert values(peer.call("opd::unbatch", {"id": 2}, levels=levels)) == [1, 2]


@pytest.mark.parametrize("publish", [False, True])
def test_a_weight_may_be_a_number_or_meta_but_not_batched(peer, publish):
    def with_weight(w):
        lines = '%w = weight "w"', "guard %w, %w", "return %w"
        fields = {"name": "m", "publish": publish, "tensors": {"w": w}}
        loaded = peer.ask("load", text="\n".join(["program() -> Tensor", *lines]), **fields)
        (result,) = peer.call(loaded["op"])
        if publish:
            peer.ask("unload", name="m")
        else:
            peer.ask("unregister", registration=loaded["registration"])
        return result

    assert values([with_weight(2.5)]) == 2.5
    peer.call("empty", [3], kwargs={"device": "meta"}, keep=[1])
    assert with_weight({"id": 1})["device"] == "meta"
    peer.call("opd::batch", [1, 2], levels=[peer.ask("create_level", size=2)], keep=[2])
    for wrong in ({"id": 2}, None, "text", [{"id": 1}]):
        with refused(Code.INVALID_ARGUMENT, "weight"):
            with_weight(wrong)
