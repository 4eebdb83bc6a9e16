"""What a kernel may do with its caller's tensors, and for how long."""

import pytest

from harness import Code, array, tensor
from support import begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

ONE, TWO = {"id": 1}, {"id": 2}


@pytest.fixture
def lent(peer, host):
    """A call in progress that reads the caller's handle 1 and writes its handle 2."""
    define(host, "t::f(Tensor x, Tensor(a!) y) -> ()", data=False)
    peer.ask("put", id=1, tensor=tensor([1, 2]))
    peer.ask("put", id=2, tensor=tensor([3, 4]))
    return begin(peer, host, "t::f", ONE, TWO, stream=1)


def assert_read_only(invoke, handle):
    for attempt in (
        lambda: invoke.ask("write", id=handle["id"], data=bytes(8)),
        lambda: invoke.call("add_", handle, 1),
        lambda: invoke.call("copy_", handle, [0.0]),
        lambda: invoke.call("add", [1.0, 1.0], 1, kwargs={"out": handle}),
    ):
        with refused(Code.PERMISSION_DENIED, "read-only"):
            attempt()


def test_an_argument_is_read_only_and_so_are_its_views(peer, lent):
    _, invoke = lent
    x = invoke.args[0]
    assert_read_only(invoke, x)
    for op, *args in (["view", [2]], ["t"], ["contiguous"], ["reshape", [-1]], ["slice"]):
        assert_read_only(invoke, invoke.call(op, x, *args, keep=True)[0])
    assert held(peer, 1) == [1, 2]


def test_a_read_only_argument_cannot_be_lent_on_for_writing(lent):
    _, invoke = lent
    with refused(Code.PERMISSION_DENIED, "t::f", "'y'"):
        invoke.call("t::f", *reversed(invoke.args))


def test_a_view_that_another_kernel_returns_gains_no_rights(host, lent):
    _, invoke = lent
    define(host, "t::same(Tensor(a) x) -> Tensor(a)", lambda call: call.args, data=False)
    assert_read_only(invoke, invoke.call("t::same", invoke.args[0], keep=True)[0])


def test_a_written_argument_and_its_views_can_be_written(peer, lent):
    request, invoke = lent
    x, y = invoke.args
    invoke.ask("write", id=y["id"], data=tensor([10, 20])["data"])
    assert invoke.call("add_", y, x) == [y]
    invoke.call("add_", invoke.call("select", y, 0, 1, keep=True)[0], 100)
    invoke.reply([])
    peer.result(request)
    assert held(peer, 2) == [11, 122]


def test_borrowed_handles_and_their_views_end_with_the_frame(peer, host, lent):
    request, invoke = lent
    x, y = invoke.args
    invoke.call("view", y, [2], keep=[1])
    host.call("t", ONE, keep=[2])
    invoke.call("clone", x, keep=[3])
    invoke.reply([])
    peer.result(request)
    for handle in (x["id"], y["id"], 1, 2):
        with refused(Code.NOT_FOUND):
            host.ask("get", id=handle)
    host.call("add_", {"id": 3}, 1)
    assert held(host, 3) == [2, 3]
    assert host.ask("stats")["handles"] == 3
    host.ask("put", id=1, tensor=[0])


def test_put_does_not_make_a_loan_last(peer, host, lent):
    request, invoke = lent
    host.send("put", id=1, tensor=invoke.args[1])
    host.next_reply()
    invoke.reply([])
    peer.result(request)
    host.send("write", id=1, data=bytes(8))
    host.next_reply()
    assert held(peer, 2) == [3, 4]


def test_a_queued_write_cannot_outlast_the_frame(peer, host, lent):
    request, invoke = lent
    define(peer, "t::gate(Tensor x) -> ()")
    _, gate = begin(host, peer, "t::gate", [0])
    late = host.send("call", op="add_", args=[invoke.args[1], 1])
    invoke.reply([])
    peer.result(request)
    gate.reply([])
    with refused(Code.NOT_FOUND):
        host.result(late)
    assert held(peer, 2) == [3, 4]


def test_a_loan_and_its_frame_are_valid_on_one_connection(peer, lent):
    _, invoke = lent
    with refused(Code.NOT_FOUND):
        peer.ask("get", id=invoke.args[0]["id"])
    with refused(Code.NOT_FOUND):
        peer.ask("info", parent=invoke.frame)


def test_frame_ids_and_borrowed_ids_are_never_reused(peer):
    calls = []
    define(peer, "t::f(Tensor[] xs) -> ()", lambda invoke: calls.append(invoke) or [])
    for _ in range(50):
        peer.call("t::f", [tensor([1]), tensor([2])])
    assert len({call.frame for call in calls}) == 50
    assert len({x["id"] for call in calls for x in call.args[0]}) == 100


def test_a_loan_survives_the_callers_free(peer, lent):
    _, invoke = lent
    peer.ask("free", ids=[1, 2])
    peer.call("full", [2], 9.0, keep=[1])
    assert values(invoke.call("add", *invoke.args)) == [4, 6]


def test_freeing_a_loan_takes_nothing_from_the_caller(peer, host, lent):
    request, invoke = lent
    host.ask("free", ids=[x["id"] for x in invoke.args])
    invoke.reply([])
    assert peer.result(request) == []
    assert held(peer, 1) == [1, 2]


def test_a_loan_reaches_no_storage_outside_its_elements(peer, host):
    define(host, "t::f(Tensor(a!) x) -> ()", data=False)
    peer.ask("put", id=1, tensor=tensor([1, 2, 3, 4]))
    peer.call("slice", ONE, 0, 1, 2, keep=[2])
    _, invoke = begin(peer, host, "t::f", TWO, stream=1)
    (x,) = invoke.args
    invoke.send("call", op="clone", args=[x | {"shape": [4], "offset": 0}])
    _, _, error, result = host.next_reply()
    assert error or array(result[0]).tolist() == [2]
    # An `out` of the wrong size grows, but not over its neighbours.
    invoke.send("call", op="add", args=[[7.0, 7.0, 7.0], 0], kwargs={"out": x})
    host.next_reply()
    first, _, *rest = held(peer, 1)
    assert (first, rest) == (1, [3, 4])


def test_a_view_return_cannot_share_the_kernels_own_tensor(peer, host):
    define(host, "t::f(Tensor(a) x) -> Tensor(a)")
    host.ask("put", id=1, tensor=[1])
    request, invoke = begin(peer, host, "t::f", [0], keep=[1])
    invoke.reply([ONE])
    assert peer.next_reply()[1] == request
    peer.send("call", op="add_", args=[ONE, 1])
    peer.next_reply()
    assert held(host, 1) == [1]


def test_a_borrowed_out_follows_a_resize_by_a_redispatch_of_the_frames_own_arguments(peer, host):
    host.register(op="add.out", key="Tracer", override=True)
    peer.ask("put", id=1, tensor=[0])
    fields = {"kwargs": {"out": {"id": 1}}, "include": ["Tracer"]}
    request, invoke = begin(peer, host, "add", [1, 2], 10, **fields)
    invoke.ask("redispatch")
    invoke.reply([{"id": invoke.fields["args"][-1]["id"]}])
    peer.result(request)
    assert held(peer, 1) == [11, 12]
