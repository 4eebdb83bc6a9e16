"""How far as_strided, resize_ and copies reach, and what they find there."""

import pytest

from harness import Code, array, strided, tensor
from support import begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

ONE = {"id": 1}


def test_a_kernel_cannot_view_past_the_elements_that_it_was_lent(peer, host):
    define(host, "t::f(Tensor x) -> ()", data=False)
    peer.ask("put", id=1, tensor=strided(range(12), [2, 2], [4, 1], 5))
    assert values(peer.call("as_strided", ONE, [3], [1], 0)) == [0, 1, 2]
    request, invoke = begin(peer, host, "t::f", ONE)
    (x,) = invoke.args
    assert values(invoke.call("as_strided", x, [2], [5])) == [5, 10]
    for size, stride, offset in ([1], [1], 4), ([3], [1], 5), ([2], [2], 5), ([2], [1], 10):
        with refused(Code.PERMISSION_DENIED, "its own elements"):
            invoke.call("as_strided", x, size, stride, offset)
    invoke.reply([])
    peer.result(request)


def test_resizing_a_borrowed_tensor_shows_zeros_and_not_its_neighbours(peer, host):
    define(host, "t::f(Tensor(a!) x) -> ()", data=False)
    peer.ask("put", id=1, tensor=strided(range(8), [2], [1], 3))
    request, invoke = begin(peer, host, "t::f", ONE)
    (x,) = invoke.call("resize_", invoke.args[0], [4])
    assert array(invoke.ask("get", id=x["id"])).tolist() == [3, 4, 0, 0]
    assert values(invoke.call("as_strided", x, [4], [1], 0)) == [3, 4, 0, 0]
    invoke.reply([])
    peer.result(request)
    assert held(peer, 1) == [3, 4]


def test_resize_moves_the_handle_and_leaves_other_views_alone(peer):
    peer.ask("put", id=1, tensor=tensor([1, 2, 3, 4]))
    peer.call("alias", ONE, keep=[2])
    peer.call("resize_", ONE, [1])
    peer.call("fill_", ONE, 9)
    peer.call("resize_", ONE, [2, 3])
    peer.call("add_", ONE, 1)
    assert (held(peer, 1), held(peer, 2)) == ([[10, 3, 4], [5, 1, 1]], [9, 2, 3, 4])


def test_resize_passes_through_a_kernel(peer, host):
    fields = {"op": "resize_", "key": "Tracer", "override": True, "data": False}
    host.register(lambda invoke: invoke.ask("redispatch"), **fields)
    peer.ask("put", id=1, tensor=tensor([1, 2]))
    with host.serving():
        peer.call("resize_", ONE, [3], include=["Tracer"])
    assert held(peer, 1) == [1, 2, 0]


def test_stack_reads_no_meta_tensor_whatever_the_key(peer, host):
    fields = {"op": "stack", "key": "Tracer", "override": True, "data": False}
    host.register(lambda invoke: invoke.ask("redispatch", keys=["CPU"]), **fields)
    hollow = {"dtype": "float32", "shape": [1], "device": "meta"}
    with host.serving(), refused(Code.INVALID_ARGUMENT, "item 1 is on meta"):
        peer.call("stack", [tensor([1]), hollow], include=["Tracer"])
    with refused(Code.INVALID_ARGUMENT, "item 1 is on meta"):
        peer.call("stack", [tensor([1]), hollow])


def test_no_gap_shows_what_another_tensor_left(peer):
    spaced = strided([0] * 64, [21], [3], 3)
    for call in (
        ["empty_strided", [22], [3]],
        ["empty_strided", [8, 8], [1, 8]],
        ["copy", spaced, [0.0]],
        ["copy", strided([0] * 64, [60], [1], 4), [0.0]],
        ["select_scatter", spaced, 0.0, 0, 1],
        ["resize_", strided([0] * 5, [1], [1], 4), [60]],
    ):
        peer.call("full", [64], 7.0, keep=[1])
        peer.ask("free", ids=[1])
        peer.call(*call, keep=[1])
        assert values(peer.call("as_strided", ONE, [64], [1], 0)) == [0] * 64
        peer.ask("free", ids=[1])
