"""SIGTERM and SIGKILL. The default here is a --stop-timeout far past the tests' patience, so a
daemon that exits has not merely run out of time."""

import contextlib
import mmap
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hyperframe import frame as frames

import opd
from grpc_calls import NEG, framed
from harness import Code, Peer, array, tensor
from harness.grpc_peer import GrpcPeer
from harness.http2_frames import Frames
from harness.peer import PATIENCE
from harness.ring_peer import RingPeer, memfd
from support import GO_ON, begin, define, refused, send_endless_call, values

F, G = "t::f(Tensor x) -> Tensor", "t::g(Tensor x) -> Tensor"
WIRES = pytest.mark.parametrize("wire", [Peer, RingPeer, GrpcPeer])
REFUSED_STREAM, ANY_STREAM = 7, 2**31 - 1
Health = health_pb2.HealthCheckResponse


@pytest.fixture
def daemon(start):
    return start("--stop-timeout", 3_600_000)


def terminate(daemon):
    """Returns once the signal has been handled."""
    with Peer(daemon.socket) as witness:
        witness.ask("info")
        daemon.process.terminate()
        return witness.await_stopping()


def exits(daemon):
    return daemon.process.wait(PATIENCE) == 0


@contextlib.contextmanager
def frozen(daemon):
    """What is done in the block reaches the daemon all at once."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


@WIRES
def test_accepted_requests_finish_with_all_that_they_need_and_new_ones_fail(daemon, peer, host):
    idle_host = daemon.connect()
    define(host, F)
    define(idle_host, G)
    running, invoke = begin(peer, host, "t::f", [1.0])
    queued = peer.send("call", op="t::g", args=[[5.0]])
    peer.ask("info", stream=1)
    assert terminate(daemon) == {"timeout_ms": 3_600_000}

    for client in (peer, host):
        with refused(Code.UNAVAILABLE, "the daemon is stopping"):
            client.call("neg", [1])
    borrowed = invoke.args[0]["id"]
    assert values([host.ask("get", id=borrowed)]) == [1]
    invoke.reply(invoke.call("neg", {"id": borrowed}))
    assert values(peer.result(running)) == [-1]
    idle_host.next_invoke().reply([tensor([7.0])])
    assert values(peer.result(queued)) == [7]
    assert exits(daemon)


@WIRES
def test_the_result_of_a_running_call_can_be_read(daemon, peer, host):
    define(host, F)
    bystander = daemon.connect()
    bystander.ask("put", id=1, tensor=tensor([1.0]))
    running, invoke = begin(peer, host, "t::f", [1.0], keep=[1])
    terminate(daemon)
    with refused(Code.UNAVAILABLE):
        bystander.ask("get", id=1)
    reading = peer.send("get", id=1)
    invoke.reply([tensor([7.0])])
    assert peer.result(running)[0]["id"] == 1
    assert values([peer.result(reading)]) == [7]
    assert exits(daemon)


def test_a_package_reads_the_large_result_of_a_running_call(daemon, host):
    define(host, F)
    large = np.arange(1 << 20, dtype="float32")
    with opd.connect(daemon.socket) as c, ThreadPoolExecutor(1) as pool:
        result = pool.submit(lambda: np.asarray(c.ops.t.f(c.tensor([1.0]))))
        invoke = host.next_invoke()
        terminate(daemon)
        invoke.reply([tensor(large)])
        assert np.array_equal(result.result(PATIENCE), large)
    assert exits(daemon)


@WIRES
def test_a_running_call_can_still_be_cancelled(daemon, peer):
    request = send_endless_call(peer)
    peer.ask("info", stream=1)
    terminate(daemon)
    peer.notify("cancel", request=request)
    with refused(Code.CANCELLED):
        peer.result(request)
    assert exits(daemon)


def test_a_host_may_attach_a_segment_for_its_reply(daemon, peer, host):
    host.register(op="neg", key="CPU", override=True)
    request, invoke = begin(peer, host, "neg", [1])
    terminate(daemon)
    with os.fdopen(memfd(64)) as segment:
        host.ask_with(segment.fileno(), "attach", id=1, size=64)
    invoke.reply(GO_ON)
    assert values(peer.result(request)) == [-1]
    assert exits(daemon)


def test_waits_that_are_no_work_hold_nothing_up(daemon, peer, host):
    define(host, F)
    reading = peer.send("read_watch", watch=peer.ask("watch"), wait_ms=3_600_000)
    peer.ask("info", stream=1)
    session = daemon.connect(GrpcPeer)
    watch = health_pb2_grpc.HealthStub(session.channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == Health.SERVING
    daemon.connect(RingPeer)
    daemon.connect()  # it never speaks
    daemon.connect().send_bytes(b"\x94\x00")
    with Frames(daemon.socket) as deaf:
        deaf.sync()
        daemon.process.terminate()
        assert exits(daemon)
    with refused(Code.UNAVAILABLE, "stopping"):
        peer.result(reading)
    assert next(watch).status == Health.NOT_SERVING
    assert session.stream.code().value[0] == Code.UNAVAILABLE


def test_a_long_reply_is_delivered_to_a_client_that_reads_late_and_goes_on_writing(daemon, peer):
    request = peer.send("call", op="ones", args=[[1 << 20]])
    peer.await_input()
    terminate(daemon)
    time.sleep(0.1)
    peer.send("info")
    assert array(*peer.result(request)).sum() == 1 << 20
    assert exits(daemon)


@pytest.mark.parametrize("second_signal", [False, True])
@pytest.mark.edge("stop_timeout")
def test_the_timeout_or_a_second_signal_ends_what_would_never_end(start, second_signal):
    daemon = start("--stop-timeout", 3_600_000 if second_signal else 50)
    peer, host, deaf = daemon.connect(), daemon.connect(), daemon.connect()
    define(host, F)
    deaf.send("call", op="ones", args=[[1 << 20]])
    deaf.await_input()
    computing = send_endless_call(peer, stream=1)
    waiting, _ = begin(peer, host, "t::f", [1.0])
    terminate(daemon)
    if second_signal:
        daemon.process.terminate()
    for request in (computing, waiting):
        with refused(Code.UNAVAILABLE, "stopping"):
            peer.result(request)
    assert exits(daemon)


def test_connections_in_the_accept_queue_get_answers(daemon):
    with frozen(daemon):
        peers = [daemon.connect() for _ in range(100)]
        requests = [peer.send("call", op="neg", args=[[1]]) for peer in peers]
        http2 = Frames(daemon.socket)
        http2.open(1, "Dispatcher/Call", NEG)
        daemon.process.terminate()
    for peer, request in zip(peers, requests, strict=True):
        _, msgid, error, result = peer.next_reply()
        assert msgid == request
        assert error[0] == Code.UNAVAILABLE if error else values(result) == [-1]
        peer.await_stopping()
    with http2:
        assert http2.status(1) == 0
    assert exits(daemon)


def test_a_new_daemon_takes_the_path_while_the_old_one_drains(start, folder):
    old = start(socket=folder / "s")
    peer, host = old.connect(), old.connect()
    define(host, F)
    request, invoke = begin(peer, host, "t::f", [1.0])
    terminate(old)
    new = start(socket=folder / "s")
    invoke.reply([tensor([2.0])])
    assert values(peer.result(request)) == [2]
    assert exits(old)
    assert values(new.connect().call("neg", [1])) == [-1]
    assert (folder / "s.lock").exists()


def test_sigkill_leaves_no_shared_memory_and_nothing_in_the_way(start, folder):
    old = start(socket=folder / "s")
    peer = old.connect(RingPeer)
    with os.fdopen(memfd(1 << 20)) as segment, mmap.mmap(segment.fileno(), 0):
        peer.ask_with(segment.fileno(), "attach", id=1, size=1 << 20)
    peer.ask("put", id=1, tensor=tensor(np.ones(1 << 18, np.float32)))

    # Other programs use /dev/shm too, so look at what this process has rather than at the folder.
    process = Path("/proc", str(old.process.pid))
    maps = [line.split(maxsplit=5) for line in (process / "maps").read_text().splitlines()]
    shared = [words[5] for words in maps if words[1].endswith("s")]
    assert len(shared) == 2
    assert all(name.startswith("/memfd:") for name in shared)  # these end with their last user
    assert not any(fd.readlink().is_relative_to("/dev/shm") for fd in (process / "fd").iterdir())
    old.kill()
    with contextlib.suppress(FileNotFoundError):  # a kernel without System V IPC
        creators = [row.split()[4] for row in Path("/proc/sysvipc/shm").read_text().splitlines()]
        assert str(old.process.pid) not in creators
    assert values(start(socket=folder / "s").connect().call("neg", [1])) == [-1]


@pytest.mark.parametrize("wire", [Peer, GrpcPeer])
@pytest.mark.parametrize("turns", [0, 2, 8])
def test_time_may_run_out_while_a_long_message_is_read(start, wire, turns):
    daemon = start("--stop-timeout", 1)
    peer, witness = daemon.connect(wire), daemon.connect()
    peer.send("call", op="sum", args=[[1] * 100_000])
    for _ in range(turns):
        witness.ask("info")
    daemon.process.terminate()
    assert exits(daemon)


# TCP


@pytest.fixture
def served(start):
    return start("--stop-timeout", 3_600_000, tcp=True)


def test_no_reset_destroys_a_reply_that_the_kernel_has_yet_to_send(served):
    peer = served.connect_tcp(Peer)
    peer.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    request = peer.send("call", op="ones", args=[[1 << 17]])
    peer.await_input()
    terminate(served)
    time.sleep(0.15)  # by now the daemon has written it all, and has ended its side
    peer.send("info")
    assert array(*peer.result(request)).sum() == 1 << 17
    assert exits(served)


@pytest.mark.parametrize("kind", [Peer, GrpcPeer])
def test_a_call_over_tcp_finishes_while_a_new_daemon_has_the_port(start, served, kind):
    peer, host = served.connect_tcp(kind), served.connect()
    define(host, F)
    request, invoke = begin(peer, host, "t::f", [1.0])
    terminate(served)
    assert start(tcp=served.tcp.target).connect_tcp(Peer).call("neg", [1])
    invoke.reply([tensor([2.0])])
    assert values(peer.result(request)) == [2]
    assert exits(served)


def test_a_tcp_client_in_the_accept_queue_is_told(served):
    with frozen(served):
        peers = [served.connect_tcp(Peer, replace(served.tcp, token=None)) for _ in range(40)]
        for peer in peers:
            peer.send("authenticate", token=served.tcp.token)
        served.process.terminate()
    for peer in peers:
        _, _, error, _ = peer.next_reply()
        assert error == [Code.UNAVAILABLE, "the daemon is stopping"] or peer.await_stopping()
    assert exits(served)


# HTTP/2


def test_calls_that_cross_the_first_goaway_are_served_and_later_ones_are_known_not_to_run(daemon):
    with Frames(daemon.socket) as http2:
        http2.open(1, "Dispatcher/Call")
        http2.sync()
        daemon.process.terminate()
        assert http2.until(frames.GoAwayFrame).last_stream_id == ANY_STREAM
        ping = http2.read()
        assert isinstance(ping, frames.PingFrame)
        http2.send(
            *http2.request(3, "Dispatcher/Call", NEG),
            *http2.request(5, "Health/Check", bytes(5)),
            *http2.request(7, "Dispatcher/Session"),
            frames.PingFrame(0, ping.opaque_data, flags=["ACK"]),
            *http2.request(9, "Dispatcher/Call", NEG),
        )
        final = http2.until(frames.GoAwayFrame)
        assert final.error_code == 0
        http2.send(frames.DataFrame(1, NEG, flags=["END_STREAM"]))
        assert http2.status(1) == 0
        if final.last_stream_id != 1:  # or this process stalled past the daemon's patience
            assert final.last_stream_id == 7
            assert http2.status(3) == http2.status(5) == 0
            assert Health.FromString(http2.data[5][5:]).status == Health.NOT_SERVING
            assert http2.resets[7] == REFUSED_STREAM
        while http2.input.peek(1):
            http2.read()
        assert not http2.headers[7] and not http2.headers[9]
    assert exits(daemon)


def test_a_proxy_is_warned_once_its_queue_is_short_and_is_then_waited_for(daemon):
    def answer(ping, *ahead):
        assert isinstance(ping, frames.PingFrame)
        proxy.send(*ahead, frames.PingFrame(0, ping.opaque_data, flags=["ACK"]))

    body = framed("CallRequest", op="neg", args=[tensor(np.ones(1 << 13, np.float32))])
    with Frames(daemon.socket) as proxy:
        proxy.open(1, "Dispatcher/Call", None, [("opd-replica", "r1")])
        proxy.sync()
        daemon.process.terminate()
        pieces = [frames.DataFrame(1, body[at : at + 9000]) for at in range(0, len(body), 9000)]
        answer(proxy.until(frames.PingFrame | frames.GoAwayFrame), *pieces)
        answer(proxy.until(frames.PingFrame | frames.GoAwayFrame))
        assert proxy.until(frames.GoAwayFrame).last_stream_id == ANY_STREAM
        time.sleep(0.3)  # past the patience that a client gets
        late = proxy.request(3, "Dispatcher/Call", NEG)
        answer(proxy.until(frames.PingFrame), *late, frames.DataFrame(1, flags=["END_STREAM"]))
        assert proxy.status(1) == proxy.status(3) == 0
    assert exits(daemon)


def test_a_unary_call_keeps_its_host_on_another_connection(daemon, host):
    define(host, F)
    caller = daemon.connect(GrpcPeer)
    future = caller.begin_unary("call", op="t::f", args=[[1.0]])
    invoke = host.next_invoke()
    terminate(daemon)
    invoke.reply([tensor([3.0])])
    assert values(caller.await_unary(future)) == [3]
    assert exits(daemon)


def test_a_stranger_cannot_make_the_daemon_wait(start):
    daemon = start("--stop-timeout", 3_600_000, "--greeting-timeout", 3_600_000, tcp=True)
    with Frames(daemon.tcp) as half_open, Frames(daemon.tcp) as deaf:
        half_open.open(1, "Health/Check")
        deaf.send(frames.SettingsFrame(0, {frames.SettingsFrame.INITIAL_WINDOW_SIZE: 0}))
        deaf.open(1, "Health/Watch", bytes(5))
        talker = daemon.connect_tcp(Peer, replace(daemon.tcp, token=None))
        talker.send_bytes(b"\x94")
        talker.socket.settimeout(PATIENCE)
        half_open.sync()
        deaf.sync()
        daemon.process.terminate()
        deadline = time.monotonic() + PATIENCE
        with pytest.raises(ConnectionError):
            while time.monotonic() < deadline:
                talker.socket.sendall(bytes(1 << 16))
        assert exits(daemon)
