"""Traces on the wire: what is recorded, what is guarded, and what is refused."""

import pytest

from harness import Code, tensor
from support import await_stats, begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

X, Y, W = {"id": 1}, {"id": 2}, {"id": 3}


@pytest.fixture
def trace(peer):
    for number in 1, 3:
        peer.ask("put", id=number, tensor=tensor([number, 1]))
    return peer.ask("create_trace", inputs=[X])


def replay(peer, made, *tensors):
    (results,) = peer.call(made["op"], list(tensors))
    return values(results)


def test_a_trace_becomes_a_program_of_its_inputs_and_older_handles(peer, trace):
    peer.call("mul", X, W, keep=[2], trace=trace)
    peer.call("add_", Y, tensor([10, 20]), trace=trace)
    peer.call("neg_", W)
    made = peer.ask("end_trace", trace=trace, results=[Y])
    assert made["tensors"] == [1, 3]
    assert replay(peer, made, tensor([2, 2]), W) == [4, 18]
    with refused(Code.FAILED_PRECONDITION, "shape"):
        replay(peer, made, tensor([2]), W)
    with refused(Code.NOT_FOUND, f"trace {trace} is unknown or has ended"):
        peer.call("neg", X, trace=trace)
    peer.ask("unregister", registration=made["registration"])
    assert peer.ask("stats")["registrations"] == 0


def test_an_id_may_be_used_again(peer, trace):
    peer.call("neg", X, keep=[2], trace=trace)
    peer.ask("free", ids=[1])
    peer.ask("put", id=1, tensor=tensor([5, 5]), trace=trace)
    peer.call("add", X, Y, keep=[4], trace=trace)
    made = peer.ask("end_trace", trace=trace, results=[{"id": 4}])
    assert replay(peer, made, tensor([1, 2])) == [4, 3]


@pytest.mark.parametrize(
    "read",
    [
        lambda peer, trace: peer.ask("get", id=1, start=1, trace=trace),
        lambda peer, trace: peer.call("neg", X, trace=trace),
        lambda peer, trace: peer.call("neg", X, inline_limit=0, trace=trace),
        lambda peer, trace: peer.call("equal", X, tensor([2, 2]), trace=trace),
    ],
)
def test_what_was_read_is_guarded_and_writes_before_it_are_undone(peer, trace, read):
    peer.call("add_", X, 1, trace=trace)
    read(peer, trace)
    made = peer.ask("end_trace", trace=trace, results=[X])
    with refused(Code.FAILED_PRECONDITION, "the client"):
        replay(peer, made, W)
    assert held(peer, 3) == [3, 1]
    peer.call("fill_", W, 1)
    replay(peer, made, W)
    assert held(peer, 3) == [2, 2]


def read_one_of_many(peer, trace):
    peer.call("expand", X, [1 << 30, 2], keep=[2], trace=trace)
    assert values([peer.ask("get", id=2, count=1, trace=trace)]) == [1]


@pytest.mark.parametrize(
    ("why", "spoil"),
    [
        ("different layers", lambda peer, t: peer.call("neg", X, include=["Meta"], trace=t)),
        ("too much data", read_one_of_many),
        ("resized", lambda peer, t: peer.call("resize_", X, [1], trace=t)),
        ("failed", lambda peer, t: peer.notify("call", op="mm", args=[X, X], trace=t)),
        ("outside", lambda peer, t: peer.call("neg", X, keep=[2]) and peer.call("neg", Y, trace=t)),
    ],
)
def test_a_spoiled_trace_still_serves_its_calls(peer, trace, why, spoil):
    peer.call("neg", X, trace=trace)
    spoil(peer, trace)
    assert values(peer.call("neg", W, trace=trace)) == [-3, -1]
    with refused(Code.FAILED_PRECONDITION, "end_trace: the trace cannot be replayed", why):
        peer.ask("end_trace", trace=trace)
    assert peer.ask("stats")["registrations"] == 0


@pytest.mark.msgpack_only
@pytest.mark.edge("max_trace_operands")
def test_naming_a_tensor_again_and_again_counts_toward_the_limit(peer, trace):
    peer.call("view", X, [2] + [1] * 15, keep=[2], trace=trace)
    for number in range(10, 15000):
        peer.notify("put", id=number, tensor=Y, trace=trace)
    with refused(Code.FAILED_PRECONDITION, "too long", "max_trace_operands"):
        peer.ask("end_trace", trace=trace)


@pytest.mark.flags("--max-program-memory=1M")
def test_open_traces_count_as_programs_memory(peer, trace):
    peer.call("expand", X, [100, 2], keep=[2])
    traces = [peer.ask("create_trace") for _ in range(8)]
    for each in traces:
        peer.call("unbind", Y, trace=each)
    with refused(Code.FAILED_PRECONDITION, "--max-program-memory"):
        peer.ask("end_trace", trace=traces[-1])
    for each in traces[:-1]:
        peer.ask("unregister", registration=each)
    peer.call("neg", X, keep=[4], trace=trace)
    made = peer.ask("end_trace", trace=trace, results=[{"id": 4}])
    assert replay(peer, made, W) == [-3, -1]


def test_only_its_own_client_names_a_trace_and_only_with_handles(peer, host, trace):
    with refused(Code.NOT_FOUND, "field 'trace'"):
        host.call("neg", 1, trace=trace)
    with refused(Code.INVALID_ARGUMENT, "field 'results'", "a handle"):
        peer.ask("end_trace", trace=trace, results=[tensor([1])])
    with refused(Code.INVALID_ARGUMENT, "field 'inputs'", "a handle"):
        peer.ask("create_trace", inputs=[1])


def test_a_trace_may_end_under_a_running_call(peer, host, trace):
    define(host, "t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, "t::f", X, trace=trace)
    with refused(Code.FAILED_PRECONDITION, "ran at once"):
        peer.ask("end_trace", trace=trace, stream=1)
    invoke.reply([tensor([7])])
    assert values(peer.result(request)) == [7]
    peer.ask("create_trace")
    peer.close()
    await_stats(host, registrations=2, tensor_bytes=0)


def test_a_watcher_sees_the_key(peer, trace):
    watch = peer.ask("watch")
    peer.call("neg", X, trace=trace)
    (call,) = peer.ask("read_watch", watch=watch)["calls"]
    assert call["keys"] == ["Tracer", "CPU"]
