"""opctl trace. Each file is read as a viewer would, and held to the Trace Event format's rules."""

import contextlib
import json
import os
import signal
import subprocess
from collections import defaultdict

from support import GO_ON, begin, define


@contextlib.contextmanager
def tracing(build, daemon, path, *words):
    command = [build / "opctl", "--socket", daemon.socket, "trace", "-o", path, *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline() == "recording\n"
            yield process
        finally:
            process.kill()


def finish(process):
    process.send_signal(signal.SIGINT)
    summary = process.stderr.read()
    assert process.wait(60) == 0, summary
    return summary


def label(event):
    return event["name"] + " hop" * (event["cat"] == "hop")


def read(path):
    """Gives the slices, each with the one that encloses it on its track, and the arrows.

    The format binds an arrow's end to the slice that is open at its time, and Perfetto to the one
    that began last on its track, even if that has ended. The two must agree.
    """
    events = json.loads(path.read_text())["traceEvents"]
    named = {(e["name"], e["pid"], e["tid"]) for e in events if e["ph"] == "M"}
    stacks, latest, starts, slices, arrows = defaultdict(list), {}, {}, [], []
    for event in sorted((e for e in events if e["ph"] in "Xsf"), key=lambda e: e["ts"]):
        pid, tid, now = event["pid"], event["tid"], round(event["ts"] * 1000)
        assert {("process_name", pid, pid), ("thread_name", pid, tid)} <= named
        stack = stacks[tid]
        while stack and stack[-1]["end"] <= now:
            stack.pop()
        if event["ph"] == "X":
            event["end"] = now + round(event["dur"] * 1000)
            event["under"] = label(stack[-1]) if stack else None
            assert now <= event["end"] <= (stack[-1] if stack else event)["end"]
            stack.append(event)
            slices.append(event)
            latest[tid] = event
            continue
        assert latest[tid] is stack[-1]
        if event["ph"] == "s":
            assert starts.setdefault((event["cat"], event["id"]), stack[-1]) is stack[-1]
        else:
            assert event["bp"] == "e"
            arrows.append((label(starts.pop((event["cat"], event["id"]))), label(stack[-1])))
    assert not starts
    return slices, arrows


def test_hops_and_what_their_hosts_call(build, daemon, peer, host, tmp_path):
    define(host, "t::inner(Tensor x) -> Tensor", lambda invoke: invoke.call("neg", [1.0]))
    define(host, "t::outer(Tensor x) -> Tensor", lambda invoke: invoke.call("t::inner", [1.0]))
    host.ask("create_key", name="spy", above="Python")
    host.register(lambda invoke: invoke.ask("redispatch"), key="spy", op="t::inner")
    host.register(lambda _: GO_ON, key="spy", op="abs")
    plain = peer.ask("watch")
    with tracing(build, daemon, tmp_path / "t") as process, host.serving():
        peer.call("t::outer", [1.0])
        peer.call("t::inner", [1.0], include=["spy"])
        peer.call("abs", [1.0], include=["spy"])
        assert finish(process) == "11 records\n"
    slices, arrows = read(tmp_path / "t")
    assert [(label(s), s["under"], s["pid"] == os.getpid()) for s in slices] == [
        ("t::outer", None, False),
        ("t::outer hop", None, True),
        ("t::inner", "t::outer hop", True),
        ("t::inner hop", None, True),
        ("aten::neg", "t::inner hop", True),
        ("t::inner", None, False),
        ("t::inner hop", None, True),
        ("t::inner hop", None, True),
        ("aten::neg", "t::inner hop", True),
        ("aten::abs", None, False),
        ("aten::abs hop", None, True),
    ]
    outer, inner = ("t::outer", "t::outer hop"), ("t::inner", "t::inner hop")
    redispatch = "t::inner hop", "t::inner hop"
    assert arrows == [outer, inner, inner, redispatch, ("aten::abs", "aten::abs hop")]
    assert slices[0]["args"]["tensors"] == "float32[1]"
    assert len(peer.ask("read_watch", watch=plain)["calls"]) == 6


def test_a_hop_that_follows_a_nested_call_is_joined_to_its_own(build, daemon, peer, host, tmp_path):
    def kernel(invoke):
        invoke.call("neg", [1.0])
        return invoke.ask("redispatch")

    define(host, "t::outer(Tensor x) -> Tensor", lambda invoke: invoke.call("abs", [1.0]))
    host.ask("create_key", name="spy", above="Python")
    host.register(kernel, key="spy", op="t::outer")
    with tracing(build, daemon, tmp_path / "t") as process, host.serving():
        peer.call("t::outer", [1.0], include=["spy"])
        finish(process)
    assert read(tmp_path / "t")[1][-1] == ("t::outer hop", "t::outer hop")


def test_interleaved_streams_and_calls_that_straddle_the_ends(build, daemon, peer, host, tmp_path):
    define(host, "t::f(Tensor x) -> ()")
    with tracing(build, daemon, tmp_path / "t") as process:
        begun = [begin(peer, host, "t::f", [1.0], stream=stream) for stream in range(4)]
        for request, invoke in begun[:3]:  # they end in the order that they began, so none nests
            invoke.call("neg", [1.0])
            invoke.reply([])
            peer.result(request)
        begun[3][1].call("abs", [1.0])
        finish(process)
    slices, arrows = read(tmp_path / "t")
    assert len({s["tid"] for s in slices if s["name"] == "t::f"}) == 2 * len(arrows) == 6
    assert [s["under"] for s in slices if s["name"] == "aten::neg"] == ["t::f hop"] * 3
    assert [s["name"] for s in slices if s["args"].get("parent_missing")] == ["aten::abs"]


def test_lost_records_are_reported(build, daemon, peer, tmp_path):
    with tracing(build, daemon, tmp_path / "t", "--count", "1100") as process:
        process.send_signal(signal.SIGSTOP)
        call = [2, "call", [{"op": "neg", "args": [1]}]]
        peer.send_together(*[call] * 18000)
        peer.ask("info")
        process.send_signal(signal.SIGCONT)
        summary = process.stderr.read()
        assert process.wait(60) == 0
    trace = json.loads((tmp_path / "t").read_text())
    lost = sum(e["args"]["count"] for e in trace["traceEvents"] if e["name"] == "records lost")
    assert 18000 - 16384 - 512 <= lost == trace["otherData"]["lost"]
    assert f"1100 records, which is the limit (--count); {lost} more were lost" in summary
    assert len(read(tmp_path / "t")[0]) == 1100


def test_the_ways_that_it_ends(build, daemon, peer, tmp_path):
    command = [build / "opctl", "--socket", daemon.socket, "trace", "--duration", "5ms"]
    done = subprocess.run(command, capture_output=True, timeout=60, check=True)
    assert json.loads(done.stdout)["otherData"] == {"lost": 0}
    for path in tmp_path / "no/t", "/dev/full":
        done = subprocess.run([*command, "-o", path], capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and f"cannot write {path}" in done.stderr
    with tracing(build, daemon, tmp_path / "t") as process:
        daemon.stop()
        assert process.wait(60) == 1
    assert read(tmp_path / "t") == ([], [])
