"""Tensors that stay in the daemon."""

import pytest

from harness import Code, array, strided, tensor
from support import await_stats, begin, define, held, msgpack_only, refused, values

pytestmark = pytest.mark.both_wires

ONE = {"id": 1}


def test_put_describes_the_handle_and_the_description_names_it(peer):
    description = peer.ask("put", id=2**31 - 1, tensor=strided(range(7), [2, 3], [1, 2], 1))
    assert description == {
        "id": 2**31 - 1,
        "dtype": "float32",
        "shape": [2, 3],
        "device": "cpu",
        "strides": [1, 2],
        "offset": 1,
    }
    assert peer.ask("get", id=2**31 - 1) == tensor([[1, 3, 5], [2, 4, 6]], device="cpu")
    assert values(peer.call("sum", description)) == 21


@pytest.mark.parametrize("bad", [0, -1, 2**31, msgpack_only(2**63), msgpack_only(1.5)])
def test_a_client_chooses_ids_from_its_own_range(peer, bad):
    with refused(Code.INVALID_ARGUMENT, "id"):
        peer.ask("put", id=bad, tensor=[1])
    with refused(Code.INVALID_ARGUMENT, "keep"):
        peer.call("neg", [1], keep=[bad])


def test_a_live_id_cannot_be_bound_again(peer):
    peer.ask("put", id=1, tensor=[1])
    with refused(Code.ALREADY_EXISTS):
        peer.ask("put", id=1, tensor=[2])
    with refused(Code.ALREADY_EXISTS):
        peer.call("add_", ONE, 1, keep=[1])
    assert held(peer, 1) == [1]


def test_handles_are_private_to_their_connection(peer, host):
    peer.ask("put", id=1, tensor=[1])
    (chosen,) = peer.call("neg", ONE, keep=True)
    for handle in (1, chosen["id"]):
        with refused(Code.NOT_FOUND, str(handle)):
            host.ask("get", id=handle)
    host.ask("put", id=1, tensor=[2])
    host.ask("free", ids=[1, chosen["id"]])
    assert (held(peer, 1), held(peer, chosen["id"])) == ([1], [-1])


def test_write_sets_the_elements_of_a_view_in_row_major_order(peer):
    peer.ask("put", id=1, tensor=tensor([[0, 0], [0, 0]]))
    peer.call("t", ONE, keep=[2])
    assert peer.ask("write", id=2, data=tensor([1, 2, 3, 4])["data"]) is None
    assert held(peer, 1) == [[1, 3], [2, 4]]
    with refused(Code.INVALID_ARGUMENT, "data"):
        peer.ask("write", id=2, data=bytes(12))
    assert held(peer, 1) == [[1, 3], [2, 4]]


def test_a_view_outlives_its_base(peer):
    peer.ask("put", id=1, tensor=[[1, 2], [3, 4]])
    peer.call("select", ONE, 0, 1, keep=[2])
    peer.notify("free", ids=[1, 99, 1])
    assert held(peer, 2) == [3, 4]
    assert peer.ask("free", ids=[2]) is None
    await_stats(peer, handles=0, tensor_bytes=0)


def test_a_written_handle_comes_back_as_its_description(peer):
    description = peer.ask("put", id=1, tensor=[1.0])
    assert peer.call("add_", ONE, 1) == [description]
    assert peer.call("add.out", [1.0], [5.0], kwargs={"out": ONE}) == [description]
    assert held(peer, 1) == [6]


def test_a_view_of_a_handle_comes_back_inline(peer):
    peer.ask("put", id=1, tensor=[[1, 2]])
    assert values(peer.call("t", ONE)) == [[1], [2]]
    assert values(peer.call("contiguous", ONE)) == [[1, 2]]


def test_a_written_inline_tensor_comes_back_inline(peer):
    assert values(peer.call("add_", tensor([1]), 1)) == [2]


def test_a_write_that_would_be_lost_is_refused(peer):
    define(peer, "t::clear(Tensor(a!) victim) -> ()", lambda _: [])
    with refused(Code.INVALID_ARGUMENT, "t::clear", "victim"):
        peer.call("t::clear", tensor([1]))


def test_keep_takes_an_id_for_each_tensor_of_the_result(peer):
    results = [[1], 5, [[2], [3]], None]
    define(peer, "t::f(Tensor x) -> (Tensor, int, Tensor[], Tensor?)", lambda _: results)
    for ids in ([1, 2], [1, 2, 3, 4]):
        with refused(Code.INVALID_ARGUMENT, "keep"):
            peer.call("t::f", [0], keep=ids)
    assert peer.ask("stats")["handles"] == 0
    first, number, rest, nothing = peer.call("t::f", [0], keep=[9, 8, 7])
    assert (first["id"], number, [item["id"] for item in rest], nothing) == (9, 5, [8, 7], None)
    assert [held(peer, handle) for handle in (9, 8, 7)] == [[1], [2], [3]]


def test_a_wrong_keep_is_refused_before_anything_is_written(peer):
    peer.ask("put", id=1, tensor=[1])
    with refused(Code.INVALID_ARGUMENT, "keep"):
        peer.call("add_", ONE, 1, keep=[2, 3])
    assert held(peer, 1) == [1]


def test_keep_may_not_repeat_an_id(peer):
    define(peer, "t::f(Tensor x) -> (Tensor, Tensor)", lambda _: [[1], [2]])
    peer.send("call", op="t::f", args=[[0]], keep=[1, 1])
    assert peer.next_reply()[2][0] in (Code.INVALID_ARGUMENT, Code.ALREADY_EXISTS)
    assert peer.ask("stats")["handles"] == 0


def test_keep_true_chooses_ids_above_the_clients_range(peer):
    ids = [peer.call("neg", [n], keep=True)[0]["id"] for n in range(3)]
    assert min(ids) >= 2**31
    assert [held(peer, handle) for handle in ids] == [[0], [-1], [-2]]


def test_a_failed_call_binds_no_id(peer):
    failed = peer.send("call", op="mm", args=[[1], [1]], keep=[1])
    dependent = peer.send("call", op="neg", args=[ONE], keep=[2])
    with refused(Code.INVALID_ARGUMENT):
        peer.result(failed)
    with refused(Code.NOT_FOUND):
        peer.result(dependent)
    assert peer.ask("stats")["handles"] == 0
    assert peer.ask("put", id=1, tensor=[1])["id"] == 1


def test_a_chain_may_queue_up_and_reuse_its_ids(peer, host):
    define(host, "t::gate(Tensor x) -> Tensor")
    _, gate = begin(peer, host, "t::gate", [0], keep=[1])
    for _ in range(300):
        for source, target in ((1, 2), (2, 1)):
            peer.send("call", op="add", args=[{"id": source}, 1], keep=[target])
            peer.notify("free", ids=[source])
    gate.reply([[1000]])
    assert held(peer, 1) == [1600]
    assert [error for _, _, error, _ in peer.replies if error] == []
    assert peer.ask("stats")["handles"] == 1


def test_ids_are_resolved_on_arrival_whatever_the_stream(peer, host):
    define(host, "t::gate(Tensor x) -> ()")
    peer.ask("put", id=1, tensor=[1])
    _, gate = begin(peer, host, "t::gate", [0], stream=1)
    old = peer.send("get", id=1, stream=1)
    unborn = peer.send("get", id=2, stream=1)
    peer.ask("free", ids=[1])
    peer.ask("put", id=1, tensor=[2])
    peer.ask("put", id=2, tensor=[3])
    gate.reply([])
    assert array(peer.result(old)).tolist() == [1]
    with refused(Code.NOT_FOUND):
        peer.result(unborn)
    assert held(peer, 1) == [2]


def test_a_result_that_is_freed_before_it_exists_is_not_kept(peer, host):
    define(host, "t::gate(Tensor x) -> Tensor")
    request, gate = begin(peer, host, "t::gate", [0], keep=[1], stream=1)
    peer.ask("free", ids=[1])
    peer.ask("put", id=1, tensor=[7])
    gate.reply([[5]])
    peer.result(request)
    assert held(peer, 1) == [7]
    assert peer.ask("stats")["handles"] == 1


def test_a_failed_call_does_not_unbind_a_later_use_of_its_id(peer, host):
    define(host, "t::gate(Tensor x) -> Tensor")
    _, gate = begin(peer, host, "t::gate", [0], keep=[1])
    peer.notify("free", ids=[1])
    peer.send("put", id=1, tensor=[7])
    peer.ask("info", stream=1)
    gate.fail("no")
    assert held(peer, 1) == [7]


def test_stats_counts_every_clients_handles(peer, host):
    peer.call("zeros", [1000], keep=[1])
    host.call("zeros", [500], keep=[1])
    host.call("view", ONE, [-1], keep=[2])
    stats = peer.ask("stats")
    assert (stats["connections"], stats["handles"]) == (2, 3)
    assert 6000 <= stats["tensor_bytes"] < 8000


def test_a_malformed_handle_is_blamed_on_its_argument(peer):
    with refused(Code.INVALID_ARGUMENT, "aten::add.Tensor: argument 'other'", "not both"):
        peer.call("add", [1], {"id": 1, "data": b""})
