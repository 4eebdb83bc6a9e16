"""`watch` and `read_watch`: a feed of all clients' calls, which no caller waits for."""

import os

import pytest

from harness import Code, tensor
from support import await_stats, define, is_pending, refused

X = tensor([[1, 2, 3]])
KEPT = 16384


def read(peer, watch):
    batch = peer.ask("read_watch", watch=watch)
    assert batch["lost"] == 0
    return batch["calls"]


@pytest.mark.both_wires
def test_it_describes_other_clients_calls_with_those_nested_in_them(peer, host):
    define(host, "demo::f(Tensor x) -> Tensor", lambda invoke: invoke.call("ones", [2]))
    host.call("neg", X)
    watch = peer.ask("watch")
    host.call("demo::f", X)
    with refused(Code.INVALID_ARGUMENT):
        host.call("mm", X, X)
    inner, outer, failed = read(peer, watch)
    assert outer["tensors"] == [{"dtype": "float32", "shape": [1, 3], "device": "cpu"}]
    assert (outer["op"], outer["depth"], outer["parent"]) == ("demo::f", 0, 0)
    assert (inner["op"], inner["depth"], inner["parent"]) == ("aten::ones", 1, outer["call"])
    assert (inner["keys"], outer["keys"]) == (["BackendSelect", "CPU"], ["CPU"])
    assert (outer["status"], failed["status"]) == ("OK", "INVALID_ARGUMENT")
    assert outer["caller"]["pid"] == os.getpid()
    assert 0 <= outer["start_ns"] <= inner["start_ns"]
    assert inner["start_ns"] + inner["duration_ns"] <= outer["start_ns"] + outer["duration_ns"]
    assert read(peer, watch) == []


def test_each_watcher_has_its_own_filters(peer):
    peer.ask("name_backend", name="npu", key="PrivateUse1")
    define(peer, "demo::f(Tensor x) -> Tensor", lambda invoke: invoke.call("abs", X), key="npu")
    everything = ["aten::abs", "demo::f", "aten::mm"]
    cases = [
        ({"op": "ATEN::a"}, ["aten::abs"]),
        ({"key": "npu"}, ["demo::f"]),
        ({"depth": 0}, everything[1:]),
        ({"errors": True}, ["aten::mm"]),
        ({"pid": os.getpid()}, everything),
        ({"pid": os.getpid() + 1}, []),
        ({"min_ns": 1 << 60}, []),
    ]
    watches = [peer.ask("watch", **filters) for filters, _ in cases]
    peer.call("demo::f", {**X, "device": "privateuse1"})
    with refused(Code.INVALID_ARGUMENT):
        peer.call("mm", X, X)
    for watch, (filters, wanted) in zip(watches, cases, strict=True):
        assert [call["op"] for call in read(peer, watch)] == wanted, filters


def test_a_filter_that_nothing_could_pass_is_refused(peer):
    with refused(Code.NOT_FOUND, "field 'key'", "unknown key 'cpu'"):
        peer.ask("watch", key="cpu")
    with refused(Code.INVALID_ARGUMENT, "alias key"):
        peer.ask("watch", key="Autograd")
    with refused(Code.INVALID_ARGUMENT, "field 'op'", "255 bytes"):
        peer.ask("watch", op="x" * 256)


def test_a_slow_watcher_is_told_how_many_it_lost(peer, host):
    watch = peer.ask("watch")
    host.send_together(*[[2, "call", [{"op": "neg", "args": [1]}]]] * (KEPT + 99))
    host.call("abs", X)
    first = peer.ask("read_watch", watch=watch)
    assert (first["lost"], len(first["calls"])) == (100, 512)
    calls = first["calls"]
    while more := read(peer, watch):
        calls += more
    assert [call["call"] for call in calls] == list(range(101, 101 + KEPT))
    assert calls[-1]["op"] == "aten::abs"


def test_a_record_outlives_its_operator_and_key_and_says_if_it_was_cut(peer, host):
    watch = peer.ask("watch")
    host.ask("create_key", name="mine", above="Python")
    define(host, "demo::f(Tensor[] x) -> ()", lambda _: [], key="mine")
    host.call("demo::f", [X] * 9, include=["mine"])
    host.close()
    await_stats(peer, connections=1)
    peer.ask("create_key", name="next", above="Python")
    (call,) = read(peer, watch)
    assert (call["op"], call["keys"]) == ("demo::f", ["mine"])
    assert (len(call["tensors"]), call["cut"]) == (8, True)


@pytest.mark.both_wires
def test_a_read_waits_for_a_call_a_cancel_or_the_end(peer, host):
    watch = peer.ask("watch")
    assert peer.ask("read_watch", watch=watch, wait_ms=1) == {"calls": [], "lost": 0}
    waits = {"watch": watch, "wait_ms": 1 << 62, "stream": 1}
    request = peer.send("read_watch", **waits)
    assert is_pending(peer, request)
    host.call("neg", X)
    assert peer.result(request)["calls"][0]["op"] == "aten::neg"

    request = peer.send("read_watch", **waits)
    peer.ask("cancel", request=request)
    with refused(Code.CANCELLED):
        peer.result(request)
    with refused(Code.NOT_FOUND, "watch"):
        host.ask("read_watch", watch=watch)
    request = peer.send("read_watch", **waits)
    peer.ask("unregister", registration=watch)
    with refused(Code.NOT_FOUND, "has ended"):
        peer.result(request)
    peer.send("read_watch", **{**waits, "watch": peer.ask("watch")})  # It ends with its client.


@pytest.mark.edge("max_watch_wait")
@pytest.mark.flags("--max-watch-wait=20")
def test_a_long_wait_ends_with_no_calls(peer):
    found = peer.ask("read_watch", watch=peer.ask("watch"), wait_ms=1 << 62)
    assert found == {"calls": [], "lost": 0}
