"""The method `metrics`: what is counted, where, and how time is split."""

import time

import pytest

from harness import Code, tensor
from support import await_stats, begin, define, edge, past, refused, send_endless_call

UNARY = "t::f(Tensor x) -> Tensor"
OTHER = "other", "other"
PHASES = "queue_ns", "kernel_ns", "remote_ns"
PAUSE_NS = 20_000_000


def tallies(peer):
    return {(each["op"], each["key"]): each for each in peer.ask("metrics")["series"]}


def counts(peer, field):
    return {name: each[field] for name, each in tallies(peer).items() if each.get(field)}


def echo(invoke):
    return [{"id": invoke.args[0]["id"]}]


def pause():
    time.sleep(PAUSE_NS / 1e9)


@pytest.mark.both_wires
def test_calls_and_errors_go_by_overload_key_and_code(peer):
    for _ in range(3):
        peer.call("add", [1], [2])
    peer.call("ones", [2], kwargs={"device": "meta"})
    for op, args in ("add", [[1, 2], [1, 2, 3]]), ("neg", []):
        with refused(Code.INVALID_ARGUMENT):
            peer.call(op, *args)
    with refused(Code.NOT_FOUND):
        peer.call("t::unknown")
    add, neg = ("aten::add.Tensor", "CPU"), ("aten::neg", "Undefined")
    assert counts(peer, "calls") == {add: 4, ("aten::ones", "Meta"): 1, neg: 1, OTHER: 1}
    invalid = {"INVALID_ARGUMENT": 1}
    assert counts(peer, "codes") == {add: invalid, neg: invalid, OTHER: {"NOT_FOUND": 1}}
    assert counts(peer, "errors") == {add: 1, neg: 1, OTHER: 1}


def test_a_nested_call_is_a_run_and_no_call(peer):
    define(peer, UNARY, lambda invoke: invoke.call("neg", {"id": invoke.args[0]["id"]}))
    peer.call("t::f", [1])
    assert counts(peer, "calls") == {("t::f", "CPU"): 1}
    assert counts(peer, "runs") == {("t::f", "CPU"): 1, ("aten::neg", "CPU"): 1}


def test_a_call_lands_in_the_bucket_of_its_phases_sum(peer, host):
    define(host, UNARY)
    before = time.monotonic_ns()
    request, invoke = begin(peer, host, "t::f", [1])
    behind = peer.send("call", op="neg", args=[[1]])
    peer.ask("info", stream=1)
    pause()
    invoke.reply([[1]])
    peer.result(request)
    peer.result(behind)
    elapsed = time.monotonic_ns() - before
    bounds, found = [0, *peer.ask("metrics")["bounds_ns"]], tallies(peer)
    hosted, queued = found["t::f", "CPU"], found["aten::neg", "CPU"]
    assert hosted["remote_ns"] >= PAUSE_NS
    assert queued["queue_ns"] >= PAUSE_NS
    assert queued["remote_ns"] == 0
    for each in hosted, queued:
        total, (*empty, last) = sum(each[phase] for phase in PHASES), each["buckets"]
        assert (sum(empty), last) == (0, 1)
        assert bounds[len(empty)] < total <= min(bounds[len(empty) + 1], elapsed)


def test_a_hosts_own_request_is_time_in_the_daemon_and_counts_once(peer, host):
    define(host, UNARY)
    before = time.monotonic_ns()
    request, invoke = begin(peer, host, "t::f", [1])
    nested = send_endless_call(invoke)
    while ("aten::sum", "CPU") not in tallies(host):
        continue
    pause()
    host.ask("cancel", request=nested, stream=1)
    with refused(Code.CANCELLED):
        host.result(nested)
    invoke.reply([[1]])
    peer.result(request)
    outer = tallies(peer)["t::f", "CPU"]
    assert outer["kernel_ns"] >= PAUSE_NS
    assert sum(outer[phase] for phase in PHASES) <= time.monotonic_ns() - before
    assert not any(tallies(peer)["aten::sum", "CPU"][phase] for phase in PHASES)


def test_pipelined_calls_share_out_the_time(peer):
    small = [2, "call", [{"op": "neg", "args": [[1]]}]]
    before = time.monotonic_ns()
    peer.send_together(*[small] * 100)
    found = tallies(peer)["aten::neg", "CPU"]
    assert found["calls"] == 100
    assert 0 < found["kernel_ns"] <= time.monotonic_ns() - before
    assert 0 < found["queue_ns"] <= 100 * (time.monotonic_ns() - before)


def test_a_programs_calls_are_runs_even_when_fused(peer):
    text = "program(Tensor x) -> Tensor\n%y = call mm(%x, %x)\n%z = call relu(%y)\nreturn %z"
    op = peer.ask("load", text=text.replace("call ", "call aten::"))["op"]
    peer.call(op, [[1.0]])
    assert counts(peer, "calls") == {(op, "Program"): 1}
    inside = {("aten::mm", "CPU"): 1, ("aten::relu", "CPU"): 1}
    assert counts(peer, "runs") == {(op, "Program"): 1} | inside


def test_counters_outlast_operators_and_go_on_with_the_name(daemon, peer):
    for round_ in 1, 2:
        with daemon.connect() as host:
            define(host, UNARY, echo)
            host.call("t::f", [1])
        await_stats(peer, registrations=0)
        assert counts(peer, "calls") == {("t::f", "CPU"): round_}


def test_a_new_key_does_not_inherit_the_counts_of_an_old_one(peer):
    for name in "first", "second", "first":
        key = peer.ask("create_key", name=name, above="Python")
        peer.register(lambda _: [[1]], op="neg", key=name)
        peer.call("neg", [1], include=[name])
        peer.ask("unregister", registration=key)
    assert counts(peer, "calls") == {("aten::neg", "first"): 2, ("aten::neg", "second"): 1}


def test_fallbacks_are_never_reset(peer):
    for round_ in 1, 2:
        fallback = peer.register(key="PrivateUse1", kind="cpu")
        peer.call("neg", tensor([1], device="privateuse1"))
        peer.ask("unregister", registration=fallback)
        assert counts(peer, "fallbacks") == {("aten::neg", "PrivateUse1"): round_}


@edge("max_series")
@pytest.mark.flags("--max-series=2")
def test_names_past_the_limit_share_one_series_but_built_in_ones_never_do(peer):
    for name in "abcda":
        if ("t::" + name, "CPU") not in tallies(peer):
            define(peer, f"t::{name}(Tensor x) -> Tensor", echo)
        peer.call(f"t::{name}", [1])
    peer.call("neg", [1])
    wanted = {("t::a", "CPU"): 2, ("t::b", "CPU"): 1, OTHER: 2, ("aten::neg", "CPU"): 1}
    assert counts(peer, "calls") == wanted


@edge("max_series_name")
def test_a_long_name_is_no_label(peer):
    longest = "t::".ljust(200, "x")
    for name in longest, longest + "x":
        define(peer, f"{name}(Tensor x) -> Tensor", echo)
        peer.call(name, [1])
    assert counts(peer, "calls") == {(longest, "CPU"): 1, OTHER: 1}


def test_many_series_keep_their_counts(peer):
    names = [f"t::f{i}" for i in range(600)]
    for name in names:
        peer.notify("define", schema=f"{name}() -> ()")
    for name in names * 2:
        peer.notify("call", op=name)
    assert counts(peer, "errors") == {(name, "Undefined"): 2 for name in names}


@pytest.mark.flags("--max-memory=1000000")
def test_memory_and_refusals_are_counted(peer):
    peer.call("ones", [1000], keep=[1])
    with past("max_memory"):
        peer.call("ones", [1 << 20])
    found = peer.ask("metrics")
    assert {name: n for name, n in found["refusals"].items() if n} == {"max_memory": 1}
    assert (found["tensor_bytes"], found["max_tensor_bytes"]) == (4000, 1000000)
    assert (found["clients"], found["handles"], found["pending"]) == (1, 1, 0)
    assert found["resident_bytes"] > 1 << 20
