"""Streams, deadlines and fairness. The evidence is the order of replies, never their timing."""

import numpy as np
import pytest

from harness import Code, array, tensor
from support import await_stats, begin, define, held, is_pending, refused, send_endless_call, values

pytestmark = pytest.mark.both_wires


@pytest.fixture(autouse=True)
def gate(host):
    define(host, "t::gate(Tensor x) -> ()")


def test_a_request_waits_for_its_own_stream_alone(peer, host):
    first, invoke = begin(peer, host, "t::gate", [0], stream=5)
    second = peer.send("put", id=1, tensor=[1], stream=5)
    assert values(peer.call("neg", [1])) == [-1]
    assert values(host.call("neg", [1], stream=5)) == [-1]
    assert is_pending(peer, second)
    invoke.reply([])
    assert [peer.next_reply()[1] for _ in range(2)] == [first, second]


def test_the_default_stream_is_0(peer, host):
    begin(peer, host, "t::gate", [0])
    assert is_pending(peer, peer.send("info", stream=0))


def test_streams_finish_in_any_order(peer, host):
    calls = [begin(peer, host, "t::gate", [0], stream=n) for n in range(50)]
    for request, invoke in reversed(calls):
        invoke.reply([])
        assert peer.next_reply()[1] == request


def test_1024_requests_may_be_pending(peer, host):
    requests = [peer.send("call", op="t::gate", args=[[0]], stream=n) for n in range(1024)]
    for invoke in [host.next_invoke() for _ in requests]:
        invoke.reply([])
    assert all(peer.result(request) == [] for request in requests)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_large_operator_holds_up_nobody(start, threads):
    daemon = start("--threads", threads)
    busy = daemon.connect()
    endless = send_endless_call(busy)
    assert is_pending(busy, endless)
    assert values(daemon.connect().call("neg", [1])) == [-1]
    assert values(busy.call("sum", tensor(np.ones(1 << 20, np.float32)), stream=1)) == 1 << 20
    assert is_pending(busy, endless)


def test_a_deadline_stops_a_large_operator_and_the_stream_moves_on(peer):
    endless = send_endless_call(peer, timeout_ms=20, keep=[1])
    assert values(peer.call("neg", [1])) == [-1]
    assert not is_pending(peer, endless)
    with refused(Code.DEADLINE_EXCEEDED, "aten::sum"):
        peer.result(endless)
    await_stats(peer, handles=0, tensor_bytes=0)


def test_nothing_is_written_after_a_call_has_failed(peer):
    peer.call("zeros", [1 << 23], keep=[1])
    peer.send("call", op="add_", args=[{"id": 1}, 1], timeout_ms=1)
    first = peer.call("sum", {"id": 1})
    assert peer.call("sum", {"id": 1}) == first


def test_a_deadline_runs_while_a_request_is_queued(peer, host):
    peer.ask("put", id=1, tensor=[1])
    _, invoke = begin(peer, host, "t::gate", [0])
    late = peer.send("call", op="add_", args=[{"id": 1}, 1], timeout_ms=10)
    with refused(Code.DEADLINE_EXCEEDED):
        peer.result(late)
    assert is_pending(peer, peer.send("info"))
    invoke.reply([])
    assert held(peer, 1) == [1]


@pytest.mark.parametrize("timeout", [60_000, 2**31, 2**63 - 1])
def test_a_distant_deadline_changes_nothing(peer, host, timeout):
    request, invoke = begin(peer, host, "t::gate", [0], timeout_ms=timeout)
    invoke.reply([])
    assert peer.result(request) == []


def test_a_deadline_ends_a_remote_kernels_frame(peer, host):
    request, invoke = begin(peer, host, "t::gate", [0], timeout_ms=100)
    with refused(Code.DEADLINE_EXCEEDED, "t::gate"):
        peer.result(request)
    with refused(Code.NOT_FOUND):
        invoke.ask("info")


@pytest.mark.flags("--kernel-timeout", 300)
@pytest.mark.edge("kernel_timeout")
def test_a_late_reply_is_dropped_and_the_kernel_stays(peer, host):
    request, late = begin(peer, host, "t::gate", [0])
    with refused(Code.DEADLINE_EXCEEDED, "t::gate"):
        peer.result(request)
    request, invoke = begin(peer, host, "t::gate", [0])
    late.fail("too late")
    invoke.reply([])
    assert peer.result(request) == []


def test_a_request_from_a_kernel_inherits_the_deadline(peer, host):
    request, invoke = begin(peer, host, "t::gate", [0], timeout_ms=300)
    nested = send_endless_call(host, parent=invoke.frame, timeout_ms=10**9)
    with refused(Code.DEADLINE_EXCEEDED):
        peer.result(request)
    with refused(Code.DEADLINE_EXCEEDED):
        host.result(nested)


def test_requests_from_a_kernel_are_ordered_within_its_frame(host):
    _, outer = begin(host, host, "t::gate", [0])
    first = outer.send("call", op="t::gate", args=[[0]])
    inner = host.next_invoke()
    second = outer.send("info")
    assert "version" in inner.ask("info")
    assert is_pending(host, second)
    inner.reply([])
    assert [host.next_reply()[1] for _ in range(2)] == [first, second]


def test_writes_that_race_across_streams_cause_no_fault(peer):
    peer.call("zeros", [1 << 21], keep=[1])
    x = {"id": 1}
    calls = [("add_", [x, 1]), ("argmax", [x]), ("softmax", [x, 0]), ("copy_", [x, [2.0]])]
    requests = [
        peer.send("call", op=op, args=args, keep=True, stream=n)
        for n, (op, args) in enumerate(calls * 2)
    ]
    assert all(peer.result(request) for request in requests)
    assert np.isin(array(peer.ask("get", id=1)), [1, 2, 3, 4]).all()


def test_cancel_stops_a_running_request_and_a_queued_one(peer):
    running = send_endless_call(peer, keep=[1])
    queued = peer.send("put", id=2, tensor=[1])
    for request in (queued, running, running, 12345):
        peer.notify("cancel", request=request)
    for request in (queued, running):
        with refused(Code.CANCELLED):
            peer.result(request)
    assert peer.ask("stats")["handles"] == 0


def test_cancel_ends_a_frame_unless_its_call_writes(peer, host):
    define(host, "t::fill_(Tensor(a!) x) -> Tensor(a!)")
    peer.ask("put", id=1, tensor=tensor([0]))
    reading, _ = begin(peer, host, "t::gate", {"id": 1}, stream=1)
    writing, invoke = begin(peer, host, "t::fill_", {"id": 1}, stream=2)
    peer.ask("cancel", request=writing)
    peer.ask("cancel", request=reading)
    with refused(Code.CANCELLED, "t::gate"):
        peer.result(reading)
    invoke.reply([tensor([7])])
    peer.result(writing)
    assert held(peer, 1) == [7]
