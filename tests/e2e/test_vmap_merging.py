"""The rules that merge the batch into a kernel's own dimensions. That their results are right is
left to test_vmap_property.py."""

import numpy as np
import pytest

from harness import Code, array, tensor
from support import refused
from test_vmap import Vmap

VIEWS = {"view", "reshape", "permute", "transpose", "unsqueeze", "expand", "contiguous"}


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(*rows):
    return np.array(rows, np.int64)


def call(v, op, *args, **fields):
    """An array in a tuple is batched, and any other is shared."""

    def send(x):
        if isinstance(x, list):
            return list(map(send, x))
        if isinstance(x, tuple):
            return v.wrap(*x)
        return tensor(x) if isinstance(x, np.ndarray) else x

    return v.call(op, *map(send, args), **fields)


@pytest.mark.parametrize(
    ("op", "args", "kernel", "shapes"),
    [
        ("linear", [(ones(2, 3),), ones(4, 3), ones(4)], "linear", [[2, 3], [4, 3], [4]]),
        ("linear", [ones(5, 3), (ones(2, 4, 3),)], "mm", [[5, 3], [3, 8]]),
        ("mv", [ones(4, 3), (ones(3, 2), 1)], "linear", [[2, 3], [4, 3]]),
        ("matmul", [(ones(2, 3),), ones(3, 4)], "matmul", [[2, 3], [3, 4]]),
        ("addmm", [ones(4), (ones(2, 5, 3),), ones(3, 4)], "addmm", [[4], [10, 3], [3, 4]]),
        ("max_pool2d", [(ones(2, 3, 1, 4, 4),), [2]], "max_pool2d", [[6, 1, 4, 4]]),
        ("embedding", [ones(4, 3), (ints([0], [3]),)], "embedding", [[4, 3], [2, 1]]),
    ],
)
def test_a_shared_weight_costs_one_kernel_and_no_copy(peer, op, args, kernel, shapes):
    watch = peer.ask("watch", key="CPU")
    call(Vmap(peer, fallback=False), op, *args)
    calls = [
        (c["op"].removeprefix("aten::"), [t["shape"] for t in c["tensors"]])
        for c in peer.ask("read_watch", watch=watch)["calls"]
        if "BatchRule" not in c["keys"]
    ]
    if kernel == "mm":  # whose columns are then put back in order
        calls = calls[: calls.index((kernel, shapes)) + 1]
    assert [c for c in calls if c[0].partition(".")[0] not in VIEWS] == [(kernel, shapes)]


@pytest.mark.parametrize(
    ("op", "args", "argument"),
    [
        ("mm", [(ones(2, 3),), ones(3, 3)], "self"),
        ("matmul", [(ones(2),), ones(2, 2)], "self"),
        ("linear", [(ones(2),), ones(2, 2)], "input"),
        ("addmv", [ones(2, 4), ones(4, 3), (ones(2, 3),)], "self"),
        ("layer_norm", [(ones(2, 3),), [2, 3]], "normalized_shape"),
        ("scaled_dot_product_attention", [(ones(2, 3),)] * 3, "query"),
        ("conv2d", [(ones(2, 3, 3),), ones(1, 2, 1, 1)], "input"),
        ("max_pool2d", [(ones(2, 4, 4),), [2]], "self"),
        ("upsample_nearest2d", [(ones(2, 1, 2, 2),), [4, 4], None], "input"),
        ("constant_pad_nd", [(ones(2, 3),), [1, 1, 1, 1]], "pad"),
        ("index_select", [(ones(2, 3),), -2, ints(0)], "dim"),
        ("index", [(ones(2, 3),), [None, ints(0)]], "indices"),
        ("index_put", [(ones(2, 3),), [ints(0)], ones(2, 1)], "values"),
    ],
)
def test_the_batch_does_not_stand_in_for_a_missing_dimension(peer, op, args, argument):
    with refused(Code.INVALID_ARGUMENT, f"aten::{op}", f"argument '{argument}'"):
        call(Vmap(peer), op, *args)


def test_a_clients_meta_kernel_has_no_say_in_a_rule(peer):
    peer.register(lambda _: pytest.fail("it ran"), op="aten::mm", key="Meta", override=True)
    v = Vmap(peer)
    assert v.read(call(v, "mm", (ones(2, 1, 3),), ones(3, 1))) == [[[3]], [[3]]]


TABLE = (np.arange(6, dtype=np.float32).reshape(2, 3),)


@pytest.mark.parametrize("index", [ints([3], [0]), ints([0], [-1])])
@pytest.mark.parametrize(
    "op", ["index_select", "gather", "scatter", "index_add", "index_copy", "embedding"]
)
def test_an_index_out_of_range_does_not_reach_the_next_sample(peer, op, index):
    args = [TABLE, 0, (index,), ones(1)]
    if op in ("index_select", "gather"):
        args = args[:3]
    if op == "embedding":
        args = [(ones(2, 3, 1),), (index,)]
    with refused(Code.INVALID_ARGUMENT, f"aten::{op}", "out of"):
        call(Vmap(peer), op, *args)


def test_a_subscript_counts_from_the_end_of_its_own_sample(peer):
    v = Vmap(peer)
    assert v.read(call(v, "index", TABLE, [(ints(-1, -3),)])) == [2, 3]
    with refused(Code.INVALID_ARGUMENT, "out of"):
        call(v, "index", TABLE, [(ints(3, 0),)])


def test_a_batched_mask_can_be_filled_but_cannot_select(peer):
    v = Vmap(peer)
    mask = [(TABLE[0] % 2 == 0,)]
    assert v.read(call(v, "index_put_", TABLE, mask, np.full((), 9))) == [[9, 1, 9], [3, 9, 5]]
    with refused(Code.INVALID_ARGUMENT, "aten::index", "batched mask"):
        call(v, "index", TABLE, mask)


@pytest.mark.parametrize("is_batched", [False, True])
def test_attentions_dropout_follows_the_levels_randomness(peer, is_batched):
    def attend(randomness, dropout=0.5):
        v = Vmap(peer, randomness=randomness)
        query = (ones(2, 16, 1),) if is_batched else ones(16, 1)
        args = [query, ones(16, 1), np.eye(16, dtype=np.float32), None, dropout]
        return v.read(call(v, "scaled_dot_product_attention", *args))

    for randomness, alike in [("same", True), ("different", False)]:
        first, second = attend(randomness)
        assert (first == second) == alike
    for randomness in ("error", "different"):
        np.testing.assert_allclose(attend(randomness, 0.0), np.full((2, 16, 16), 1 / 16))
    with refused(Code.INVALID_ARGUMENT, "randomness"):
        attend("error")


HALVES = np.ones((2, 1), np.float16)


@pytest.mark.parametrize(
    ("op", "args", "dtype"),
    [
        ("linear", [(HALVES,), ones(3, 1)], "float16"),
        ("conv1d", [ones(1, 3), (ones(2, 1, 1, 1),)], "float16"),
        ("mv", [ones(3, 1), (ones(2, 1),)], "float32"),
        ("addmm_", [(ones(2, 1, 1),), ones(1, 1), ones(1, 1)], "float32"),
        ("reflection_pad1d", [(np.ones((2, 0, 1, 3), np.float16),), [1, 1]], "float32"),
        ("index_copy", [(HALVES,), 0, (ints([0], [0]),), ones(1)], "float32"),
    ],
)
def test_autocast_goes_by_the_operator_and_not_by_its_rules_calls(peer, op, args, dtype):
    v = Vmap(peer)
    result = v.unwrap(call(v, op, *args, autocast="float16"))
    assert array(peer.ask("get", **result)).dtype == dtype
