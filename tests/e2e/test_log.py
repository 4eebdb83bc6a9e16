"""The log's events, and that neither a client nor a reader can turn it against the daemon."""

import fcntl
import json
import os
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import Code, Daemon, Peer
from harness.daemon import bare_environment, read_event
from harness.grpc_peer import GrpcPeer
from harness.peer import PATIENCE, Tcp
from support import await_stats, begin, check_serves, define, eventually, refused


def has(event, /, **fields):
    return fields.items() <= event.items()


def hit_a_limit(peer, times):
    """The daemon has --max-handles=1."""
    peer.ask("put", id=1, tensor=[1])
    for request in [peer.send("put", id=2, tensor=[1]) for _ in range(times)]:
        with refused(Code.RESOURCE_EXHAUSTED):
            peer.result(request)


@pytest.fixture
def piped(build, folder):
    """A daemon whose log goes to a small pipe, once it has said that it is ready."""
    command = [build / "opd", "--socket", folder / "s", "--max-handles=1", "--log-level=debug"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=bare_environment()) as process:
        try:
            assert any(b"event=ready" in line for line in process.stderr)
            fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            yield process
        finally:
            process.kill()


def test_a_life_in_order(piped, folder):
    with Peer(folder / "s") as peer:
        check_serves(peer)
    events = [read_event(piped.stderr.readline().decode().rstrip()) for _ in range(2)]
    piped.terminate()
    events += map(read_event, piped.stderr.read().decode().splitlines())
    assert [e["event"] for e in events] == ["connected", "disconnected", "stopping", "stopped"]
    assert has(events[0], level="debug", client=1, pid=os.getpid(), role="owner")
    assert has(events[1], calls=1)
    assert abs(datetime.now(UTC) - datetime.fromisoformat(events[0]["time"])) < timedelta(hours=1)


def test_a_level_hides_what_is_below_it(start):
    assert start().events("ready") and not start().events("connected")
    assert start("--log-level=warn").log() == ""


def test_a_complaint_is_in_the_format_that_comes_after_it(build):
    done = subprocess.run([build / "opd", "--threads=0", "--log-format=json"], capture_output=True)
    assert has(json.loads(done.stderr), level="error", event="failed")


def test_the_journal_gets_priorities(start):
    script = 'JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) exec "$@"'
    assert start(wrapper=["sh", "-c", script, "sh"]).log().startswith("<6>time=")
    assert start(env={"JOURNAL_STREAM": "1:1"}).log().startswith("time=")


def test_refusals_name_the_cause_and_never_the_token(start):
    daemon = start(tcp=True)
    wrong = Tcp(daemon.tcp.host, daemon.tcp.port, "wrong" * 4)
    for wire in Peer, GrpcPeer:
        with refused(Code.UNAUTHENTICATED):
            daemon.connect_tcp(wire, at=wrong).ask("info")
    assert [(e["role"], e["code"]) for e in daemon.events("refused")] == [
        ("tcp", "UNAUTHENTICATED")
    ] * 2
    with refused(Code.PERMISSION_DENIED):
        daemon.connect_tcp().ask("metrics")
    assert has(*daemon.events("denied"), right="watch")
    assert wrong.token not in daemon.log() and daemon.tcp.token not in daemon.log()


def test_publishing(daemon, peer):
    peer.ask("load", name="p", text="program() -> ()\n  return\n", publish=True)
    peer.ask("unload", name="p")
    assert has(*daemon.events("published"), name="p", role="owner")
    assert has(*daemon.events("unpublished"), name="p")


@pytest.mark.flags("--kernel-timeout=30", "--log-slow=20")
def test_a_kernel_that_times_out_makes_a_slow_call(daemon, peer, host):
    define(host, "t::f.x(Tensor x) -> Tensor")
    request, _ = begin(peer, host, "t::f", [1.0])
    with refused(Code.DEADLINE_EXCEEDED):
        peer.result(request)
    (timeout,), (slow,) = daemon.events("kernel_timeout"), daemon.events("slow_call")
    assert has(timeout, op="t::f.x", pid=os.getpid()) and timeout["client"] != slow["client"]
    assert has(slow, op="t::f.x", code="DEADLINE_EXCEEDED")
    assert slow["duration_us"] >= max(20_000, slow["remote_us"])


def test_a_flood_is_counted_and_hides_no_other_event(folder):
    began = time.monotonic()
    with Daemon("--max-handles=1") as daemon:
        hit_a_limit(peer := daemon.connect(), 2000)
        peer.ask("load", name="p", text="program() -> ()\n  return\n", publish=True)
        assert daemon.events("published")
        daemon.disconnect()
        daemon.process.terminate()
        daemon.process.wait(PATIENCE)
        written, dropped = daemon.events("limit"), daemon.events("dropped")
    assert has(written[0], name="max_handles") and {e["of"] for e in dropped} == {"limit"}
    assert len(written) <= 257 + 10 * (time.monotonic() - began)
    assert len(written) + sum(e["count"] for e in dropped) == 2000


@pytest.mark.parametrize("reader", ["stalls", "leaves"])
def test_the_daemon_serves_and_stops_whatever_the_reader_does(piped, folder, reader):
    if reader == "leaves":
        piped.stderr.close()
    with Peer(folder / "s") as peer:
        hit_a_limit(peer, 300)
    with Peer(folder / "s") as peer:
        await_stats(peer, handles=0)
        check_serves(peer)
    piped.terminate()
    assert piped.wait(PATIENCE) == 0


@pytest.mark.parametrize("closed", ["<&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_do_no_harm(build, folder, closed):
    command = ["sh", "-c", f'exec "$@" {closed}', "sh", build / "opd", "--socket", folder / "s"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, env=bare_environment()) as process:
        try:
            eventually((folder / "s").exists)
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
