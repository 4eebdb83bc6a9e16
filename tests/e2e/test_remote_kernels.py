"""Invokes, replies, nesting, and hosts that fail."""

import numpy as np
import pytest

from harness import Code, array, strided, tensor
from support import (
    GO_ON,
    await_stats,
    begin,
    define,
    held,
    is_pending,
    msgpack_only,
    refused,
    send_endless_call,
    values,
)

pytestmark = pytest.mark.both_wires

UNARY = "t::f(Tensor x) -> Tensor"
IN_PLACE = "t::f(Tensor(a!) x) -> Tensor(a!)"
ONE = {"id": 1}


def answered(peer, host, schema, reply, *args, **fields):
    """The results of a call whose kernel gives `reply`."""
    define(host, schema)
    request, invoke = begin(peer, host, "t::f", *args, **fields)
    invoke.reply(reply)
    return peer.result(request)


def test_an_invoke_describes_the_call(peer, host):
    registration = define(host, "t::f.g(Tensor x, int n=3) -> ()", key="CompositeExplicitAutograd")
    _, invoke = begin(peer, host, "t::f", strided(range(4), [2, 2], [1, 2]))
    x, n = invoke.args
    assert (invoke.registration, invoke.op, n) == (registration, "t::f.g", 3)
    assert (invoke.key, invoke.keys) == ("CPU", ["CPU"])
    assert x["id"] < 0
    assert x == tensor([[0, 2], [1, 3]], id=x["id"], device="cpu")
    assert 0 < invoke.msgid < 2**31


def test_a_registration_may_do_without_data(peer, host):
    define(host, UNARY, data=False)
    _, invoke = begin(peer, host, "t::f", strided(range(4), [2, 2], [1, 2]))
    (x,) = invoke.args
    assert "data" not in x
    assert x["strides"] == [1, 2]
    assert array(invoke.ask("get", id=x["id"])).tolist() == [[0, 2], [1, 3]]


def test_a_kernel_may_return_every_kind_of_value(peer, host):
    schema = (
        "t::f(Tensor x) -> (int, float, bool, str, Scalar, int[], Tensor?, ScalarType, Tensor[])"
    )
    reply = [2.0, 2, True, "s", {"float": 1}, [1], None, "int8", [[1.5]]]
    wanted = [2, 2.0, True, "s", 1.0, [1], None, "int8"]
    *plain, tensors = answered(peer, host, schema, reply, [0])
    assert repr(plain) == repr(wanted)
    assert values(tensors) == [1.5]


BAD_REPLIES = {
    "nil": None,
    "no list": msgpack_only(tensor([1])),
    "too few": [],
    "too many": [[1], [2]],
    "wrong type": ["text"],
    "None for a tensor": [None],
    "short data": [tensor([1]) | {"shape": [2]}],
    "unknown handle": [{"id": 77}],
    "redispatch false": {"redispatch": False},
    "redispatch and more": msgpack_only(GO_ON | {"args": []}),
}


@pytest.mark.parametrize("reply", BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_reply_that_does_not_fit_fails_that_call_alone(peer, host, reply):
    with refused(Code.INTERNAL, "t::f"):
        answered(peer, host, UNARY, reply, [0])
    request, invoke = begin(peer, host, "t::f", [0])
    invoke.reply([[1]])
    assert values(peer.result(request)) == [1]


@pytest.mark.parametrize(
    ("error", "code", "text"),
    [
        ("plain text", Code.UNKNOWN, "plain text"),
        ([3, "a pair"], Code.INVALID_ARGUMENT, "a pair"),
        ([0, "no code"], Code.UNKNOWN, "no code"),
        ([999, "odd code"], Code.UNKNOWN, "odd code"),
        msgpack_only({"any": "thing"}, Code.UNKNOWN, ""),
        msgpack_only(b"\xff bytes", Code.UNKNOWN, ""),
        ("long " * 100_000 + "cause", Code.UNKNOWN, "long"),
    ],
    ids=["text", "pair", "code 0", "odd code", "map", "bytes", "long"],
)
def test_a_kernels_error_is_passed_on(peer, host, error, code, text):
    define(host, UNARY)
    request, invoke = begin(peer, host, "t::f", [0])
    invoke.fail(error)
    with refused(code, "t::f", text):
        peer.result(request)


def test_only_the_hosts_first_reply_counts(daemon, peer, host):
    define(host, UNARY)
    request, invoke = begin(peer, host, "t::f", [0])
    stranger = daemon.connect()
    stranger.send_message([1, invoke.msgid, None, [[1]]])
    stranger.ask("info")
    invoke.reply([[2]])
    invoke.reply([[3]])
    assert values(peer.result(request)) == [2]
    assert host.ask("stats")["frames"] == 0


def test_an_inline_value_for_a_written_return_is_copied_into_the_argument(peer, host):
    peer.ask("put", id=2, tensor=tensor([[0, 0], [0, 0]]))
    (column,) = peer.call("select", {"id": 2}, 1, 1, keep=[1])
    assert answered(peer, host, IN_PLACE, [tensor([5, 6])], ONE) == [column]
    assert held(peer, 2) == [[0, 5], [0, 6]]


def test_a_written_return_of_another_shape_is_refused(peer, host):
    peer.ask("put", id=1, tensor=tensor([1, 2]))
    with refused(Code.INTERNAL, "t::f"):
        answered(peer, host, IN_PLACE, [tensor([5, 6, 7])], ONE)
    assert held(peer, 1) == [1, 2]


def test_a_kernel_may_reuse_a_handle_that_it_returned(peer, host):
    host.ask("put", id=5, tensor=[1])
    answered(peer, host, UNARY, [{"id": 5}], [0], keep=[1])
    host.call("add_", {"id": 5}, 10)
    peer.call("add_", ONE, 100)
    assert (held(peer, 1), held(host, 5)) == ([101], [11])


@pytest.mark.parametrize(
    ("schema", "original"), [(UNARY, [1]), ("t::f(Tensor(a) x) -> Tensor(a)", [2])]
)
def test_a_returned_argument_is_shared_only_if_the_schema_says_so(peer, schema, original):
    define(peer, schema, lambda invoke: [{"id": invoke.args[0]["id"]}])
    peer.ask("put", id=1, tensor=[1])
    peer.call("t::f", ONE, keep=[2])
    peer.call("add_", {"id": 2}, 1)
    assert held(peer, 1) == original


def test_a_redispatch_may_change_the_arguments(peer):
    def triple_other(invoke):
        return invoke.ask("redispatch", args=invoke.args[:2], kwargs={"alpha": 3})

    peer.register(triple_other, op="add.Tensor", key="AutogradCPU", override=True, data=False)
    assert values(peer.call("add", [1], [10])) == [31]


def test_going_on_keeps_views_and_writes(peer):
    peer.register(lambda _: GO_ON, key="ADInplaceOrView", override=True)
    peer.ask("put", id=1, tensor=[[1, 2]])
    (view,) = peer.call("t", ONE, keep=[2])
    assert peer.call("add_", view, 1) == [view]
    assert held(peer, 1) == [[2, 3]]


def test_a_reply_takes_effect_after_its_frames_earlier_requests(peer, host):
    define(host, UNARY, data=False)
    define(peer, "t::slow(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, "t::f", [1])
    invoke.send("call", op="t::slow", args=invoke.args, keep=[1])
    invoke.send("call", op="neg", args=[ONE], keep=[2])
    invoke.reply([{"id": 2}])
    host.ask("free", ids=[1, 2])
    slow = peer.next_invoke()
    assert is_pending(peer, request)
    slow.reply([[7]])
    assert values(peer.result(request)) == [-7]


def count_down(invoke):
    (n,) = invoke.args
    return [invoke.call("t::down", n - 1)[0] + 1 if n else 0]


@pytest.mark.flags("--max-depth", 20, "--threads", 1)
def test_kernels_nest_up_to_the_depth_limit(peer):
    define(peer, "t::down(int n) -> int", count_down, "CompositeExplicitAutograd")
    assert peer.call("t::down", 19) == [19]
    with refused(Code.RESOURCE_EXHAUSTED, "depth"):
        peer.call("t::down", 20)


@pytest.mark.edge("max_depth")
def test_endless_recursion_between_two_clients_meets_the_default_limit(peer, host):
    define(peer, "t::ping(Tensor x) -> ()")
    define(host, "t::pong(Tensor x) -> ()")
    _, invoke = begin(peer, peer, "t::ping", [0])
    turns = [(host, "t::pong"), (peer, "t::ping")]
    for depth in range(host.ask("info")["limits"]["max_depth"] - 1):
        callee, op = turns[depth % 2]
        invoke.send("call", op=op, args=[[0]])
        invoke = callee.next_invoke()
    with refused(Code.RESOURCE_EXHAUSTED, "depth"):
        invoke.call("t::ping", [0])


def test_a_tall_stack_of_kernels_that_go_on_cannot_overflow(peer):
    for _ in range(2000):
        peer.register(lambda _: GO_ON, op="neg", key="CPU", override=True)
    peer.send("call", op="neg", args=[[1]])
    _, _, error, result = peer.next_reply()
    assert error[0] == Code.RESOURCE_EXHAUSTED if error else values(result) == [-1]


@pytest.mark.parametrize("leave", ["close", "half_close"])
def test_a_host_that_goes_fails_its_calls_at_once(peer, host, leave):
    define(host, UNARY)
    requests = [begin(peer, host, "t::f", [0], stream=n)[0] for n in range(3)]
    getattr(host, leave)()
    for request in requests:
        with refused(Code.UNAVAILABLE, "t::f"):
            peer.result(request)
    assert values(peer.call("neg", [1])) == [-1]


def test_a_reply_sent_just_before_a_half_close_counts(peer, host):
    define(host, UNARY)
    request, invoke = begin(peer, host, "t::f", [0])
    invoke.send("call", op="ones", args=[[1 << 22]], keep=[1])
    invoke.reply([ONE])
    host.half_close()
    assert array(peer.result(request)[0]).all()


def test_a_client_that_half_closes_cannot_wait_for_its_own_kernel(peer):
    define(peer, UNARY)
    requests = [peer.send("call", op="t::f", args=[[0]]) for _ in range(2)]
    peer.half_close()
    peer.await_close()
    assert [(reply[1], bool(reply[2])) for reply in peer.replies] == [(n, True) for n in requests]


@pytest.mark.parametrize("who", ["caller", "middle"])
def test_a_frame_that_ends_early_cancels_its_descendants(daemon, peer, host, who):
    middle = daemon.connect()
    define(middle, "t::outer(Tensor x) -> ()")
    define(host, "t::inner(Tensor x) -> ()")
    _, outer = begin(peer, middle, "t::outer", [0])
    _, inner = begin(middle, host, "t::inner", [0], parent=outer.frame)
    running, queued = send_endless_call(host, parent=inner.frame), inner.send("info")
    assert is_pending(host, running)
    assert host.ask("stats")["frames"] == 2
    (peer if who == "caller" else middle).close()
    assert {reply[1] for reply in (host.next_reply(), host.next_reply()) if reply[2]} == {
        running,
        queued,
    }
    inner.reply([])
    await_stats(host, frames=0, tensor_bytes=0)


@pytest.mark.flags("--max-unread", 1 << 16)
def test_queued_invokes_never_pause_reading(peer, host):
    define(host, "t::f(Tensor x) -> ()")
    request, invoke = begin(peer, host, "t::f", [0])
    peer.send("call", op="t::f", args=[tensor(np.zeros(1 << 20))], stream=1)
    peer.ask("info", stream=2)
    invoke.reply([])
    assert peer.result(request) == []


@pytest.mark.flags("--max-unread-invokes", 1 << 20)
@pytest.mark.msgpack_only
def test_calls_fail_once_too_many_invokes_are_unread(peer, host):
    define(host, "t::f(Tensor x) -> ()")
    for n in range(16):
        peer.send("call", op="t::f", args=[tensor(np.zeros(1 << 15))], stream=n)
    code, message = peer.next_reply()[2]
    assert code == Code.RESOURCE_EXHAUSTED
    assert "max-unread-invokes" in message
