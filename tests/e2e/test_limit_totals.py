"""Limits over all clients, and on waits: whoever holds much is refused, and the others go on."""

import fcntl
import itertools
import select
import socket
import termios
import time

import msgpack
import numpy as np
import pytest

from harness import Code
from harness.peer import PATIENCE
from support import await_stats, begin, check_serves, define, edge, is_pending, limit, past, refused
from test_grpc_framing import CALL, NEG, SESSION, Http2, framed
from test_limit_sizes import octets
from test_segments import attach, descriptors, memfd

KIB, MIB = 1 << 10, 1 << 20
FEW = 32
UINT8 = {"dtype": "uint8"}
numbers = itertools.count(1)


@pytest.fixture
def http2(daemon):
    connection = Http2(daemon.socket)
    with connection.socket:
        yield connection


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def check_failed(http2, stream, flag):
    assert http2.status(stream) == Code.RESOURCE_EXHAUSTED
    assert flag in http2.headers[stream]["grpc-message"]


# Counts


def add_handle(peer):
    peer.ask("put", id=next(numbers), tensor=[1])


def add_mode(peer):
    peer.ask("create_mode", name=f"m{next(numbers)}")


def add_operator(peer):
    peer.ask("define", schema=f"t::f{next(numbers)}() -> ()")


def add_key(peer):
    peer.ask("create_key", name=f"k{next(numbers)}", above="Python")


@pytest.mark.parametrize(
    ("name", "add"),
    [
        pytest.param("max_all_handles", add_handle, marks=edge("max_all_handles")),
        pytest.param("max_all_registrations", add_mode, marks=edge("max_all_registrations")),
        pytest.param("max_operators", add_operator, marks=edge("max_operators")),
    ],
)
def test_a_total_refuses_those_that_hold_more_than_a_few(start, name, add):
    built_in = len(start().connect().ask("ops")) if name == "max_operators" else 0
    daemon = start("--" + name.replace("_", "-"), built_in + 100)
    first, second, modest = (daemon.connect() for _ in range(3))
    for peer in [first, second] * 50:
        add(peer)
    for _ in range(FEW):
        with past(name):
            add(second)
        add(modest)
    with past(name):
        add(modest)
    first.close()
    await_stats(second, connections=2)
    add(second)


@edge("max_keys", "max_all_keys")
def test_one_client_cannot_take_all_keys(daemon, peer):
    each = limit(peer, "max_keys")
    for holder in (daemon.connect() for _ in range(limit(peer, "max_all_keys") // each)):
        for _ in range(each):
            add_key(holder)
        with past("max_keys"):
            add_key(holder)
    with past("max_all_keys"):
        add_key(peer)
    holder.close()
    await_stats(peer, keys=2 * each)
    add_key(peer)


@edge("max_overloads")
def test_overloads_of_one_name(peer):
    for number in range(limit(peer, "max_overloads")):
        last = peer.ask("define", schema=f"t::f.o{number}() -> ()")
    with past("max_overloads"):
        peer.ask("define", schema="t::f() -> ()")
    peer.ask("unregister", registration=last)
    peer.ask("define", schema="t::f() -> ()")


@edge("max_segment_memory")
@pytest.mark.flags("--max-segment-memory=128")
def test_segments_fill_their_memory_to_the_byte(peer, host):
    attach(peer)
    attach(host)
    with past("max_segment_memory"), memfd(1) as file:
        host.ask_with(file.fileno(), "attach", id=2, size=1)
    peer.ask("detach", id=1)
    attach(peer, 2)


@edge("max_client_segment_memory")
@pytest.mark.flags("--max-segment-memory=512")
def test_one_client_cannot_take_all_memory_for_segments(peer, host):
    attach(peer, count=112)
    with past("max_client_segment_memory"):
        attach(peer, 2, count=1)
    attach(host)
    peer.ask("detach", id=1)
    attach(peer, count=112)


@pytest.mark.flags("--max-segment-memory=4M", "--max-memory=2M")
def test_large_segments_take_the_room_of_tensors(peer, host):
    peer.call("zeros", [MIB], kwargs=UINT8, keep=[1])
    with past("max_memory"):
        attach(host, count=2 * MIB // 4 + 1)
    attach(host, count=2 * MIB // 4)
    with past("max_memory"):
        peer.call("zeros", [1])
    host.ask("detach", id=1)
    host.call("zeros", [MIB], kwargs=UINT8, keep=[1])


@pytest.mark.flags("--max-segment-memory=512M", "--max-memory=128M")
def test_many_clients_staging_segments_leave_tensors_their_room(daemon):
    def attach_sparse(peer, size):
        with memfd(size) as file:
            peer.ask_with(file.fileno(), "attach", id=1, size=size)

    first, second, third, fourth = (daemon.connect() for _ in range(4))
    attach_sparse(first, 64 * MIB)
    attach_sparse(second, 64 * MIB)
    with past("max_segment_memory"):
        attach_sparse(third, 64 * MIB)
    attach_sparse(fourth, 65 * MIB)
    first.ask("detach", id=1)
    attach_sparse(third, 64 * MIB)


@edge("max_all_grpc_calls")
@pytest.mark.flags("--max-all-grpc-calls=40")
def test_open_grpc_calls(daemon, http2):
    streams = [http2.open(CALL) for _ in range(41)]
    check_failed(http2, streams.pop(), "--max-all-grpc-calls")
    other = Http2(daemon.socket)
    with other.socket:
        other.check_serves()
    assert http2.status(http2.send(streams.pop(), NEG, end=True)) == 0


# Tensors


@pytest.mark.flags("--max-memory=1M", "--max-client-memory=512K")
def test_a_small_call_is_served_while_others_fill_the_memory(daemon, peer):
    for _ in range(2):
        daemon.connect().call("zeros", [512 * KIB], kwargs=UINT8, keep=[1])
    check_serves(peer)
    peer.call("zeros", [64 * KIB], kwargs=UINT8, keep=[1])
    with past("max_memory"):
        peer.call("zeros", [1], kwargs=UINT8)


@pytest.mark.flags("--max-client-memory=1M")
def test_a_storage_is_charged_to_its_maker_for_as_long_as_it_lives(peer, host):
    define(host, "t::f() -> ()", key="CompositeExplicitAutograd")
    request, invoke = begin(peer, host, "t::f")
    invoke.call("zeros", [MIB], kwargs=UINT8, keep=[1])
    invoke.reply([])
    peer.result(request)
    peer.call("zeros", [MIB], kwargs=UINT8, keep=[1])
    host.call("slice.Tensor", {"id": 1}, 0, 0, 1, keep=[2])
    host.ask("free", ids=[1])
    with past("max_client_memory"):
        host.call("zeros", [1])
    host.ask("free", ids=[2])
    host.call("zeros", [MIB], kwargs=UINT8, keep=[1])


# Pending requests


def block(peer, host):
    """Holds up the peer's first stream, until the reply to the invoke that this gives."""
    define(host, "t::f() -> ()", key="CompositeExplicitAutograd")
    return begin(peer, host, "t::f")[1]


@edge("max_all_pending")
@pytest.mark.flags("--max-all-pending=50")
def test_pending_requests(peer, host):
    invoke = block(peer, host)
    *_, last, excess = (peer.send("info") for _ in range(50))
    with past("max_all_pending"):
        peer.result(excess)
    check_serves(host)
    invoke.reply([])
    peer.result(last)


@edge("max_all_pending_memory")
@pytest.mark.flags("--max-all-pending-memory=1M")
def test_pending_bytes(peer, host):
    invoke = block(peer, host)
    fits = peer.send("put", id=1, tensor=octets(MIB - 2 * KIB))
    assert is_pending(peer, fits)
    with past("max_all_pending_memory"):
        host.ask("put", id=1, tensor=octets(64 * KIB))
    host.ask("put", id=1, tensor=octets(60 * KIB))
    invoke.reply([])
    peer.result(fits)
    host.ask("put", id=2, tensor=octets(64 * KIB))


@pytest.mark.flags("--max-running=2")
def test_a_client_can_always_run_one_stream(daemon, peer, host):
    block(peer, host)
    begin(peer, host, "t::f", stream=1)
    check_serves(daemon.connect())


# Messages that are arriving

LARGE = msgpack.packb([0, 900, "put", [{"id": 1, "tensor": octets(2 * MIB)}]])
LARGE_CALL = framed("CallRequest", op="sum", args=[octets(2 * MIB)])


def send_and_await_reading(peer, data):
    peer.send_bytes(data)
    eventually(lambda: unread_by_daemon(peer) == 0)


def unread_by_daemon(peer):
    return np.frombuffer(fcntl.ioctl(peer.socket, termios.TIOCOUTQ, bytes(4)), np.int32)[0]


@edge("max_all_arriving")
@pytest.mark.flags("--max-all-arriving=1M")
def test_messages_that_are_arriving(daemon, peer, host, http2):
    send_and_await_reading(peer, LARGE[: MIB // 2])
    send_and_await_reading(host, LARGE[: MIB // 2])
    modest = daemon.connect()
    modest.ask("put", id=1, tensor=octets(60 * KIB))
    check_failed(http2, http2.send(http2.open(CALL), LARGE_CALL[: 80 * KIB]), "--max-all-arriving")
    http2.check_serves()
    assert not any(select.select([peer.socket, host.socket], [], [], 0))
    host.send_bytes(LARGE[MIB // 2 :][:1])
    with past("max_all_arriving"):
        host.result(900)
    host.send_bytes(LARGE[MIB // 2 + 1 :])
    host.ask("put", id=1, tensor=octets(MIB // 2 - KIB))


@edge("stall_timeout")
@pytest.mark.flags("--stall-timeout=100")
def test_a_large_message_that_stalls_is_refused_and_a_small_one_may_wait(peer, host, http2):
    small = msgpack.packb([0, 900, "info", []])
    host.send_bytes(small[:-1])
    peer.send_bytes(LARGE[: 100 * KIB])
    stream = http2.send(http2.open(CALL), LARGE_CALL[: 100 * KIB])
    check_failed(http2, stream, "--stall-timeout")
    with past("stall_timeout"):
        peer.result(900)
    peer.send_bytes(LARGE[100 * KIB :])
    host.send_bytes(small[-1:])
    host.result(900)
    check_serves(peer)
    http2.check_serves()


@pytest.mark.flags("--stall-timeout=100")
def test_a_trickle_is_a_stall(peer):
    peer.send_bytes(LARGE[: 100 * KIB])
    for at in range(100 * KIB, 104 * KIB):
        peer.send_bytes(LARGE[at : at + 1])
        if select.select([peer.socket], [], [], 0.005)[0]:
            break
    else:
        pytest.fail("the daemon is still waiting")
    with past("stall_timeout"):
        peer.result(900)


def test_a_stall_outlasts_a_kernel_by_default(start):
    assert limit(start("--kernel-timeout=600000").connect(), "stall_timeout") > 600_000


# Replies that are not read


def ask_for(peer, size):
    return peer.send("call", op="zeros", args=[[size]], kwargs=UINT8)


@edge("max_all_unread")
@pytest.mark.flags("--max-all-unread=8M")
def test_unread_replies(peer, host):
    with past("max_all_unread"):
        peer.result(ask_for(peer, 8 * MIB))
    unread = ask_for(peer, 8 * MIB - KIB)
    peer.await_input()
    with past("max_all_unread"):
        host.result(ask_for(host, MIB))
    check_serves(host)
    peer.result(unread)
    host.result(ask_for(host, MIB))


@pytest.mark.flags("--max-snapshot-memory=4M")
def test_a_small_copy_is_made_while_others_fill_the_memory_for_copies(peer, host):
    host.send("call", op="expand", args=[octets(1), [4 * MIB]])
    host.await_input()
    peer.call("expand", octets(1), [64 * KIB])
    with past("max_snapshot_memory"):
        peer.call("expand", octets(1), [64 * KIB + 1])


def leave_a_session_unread(http2, size):
    http2.reading = False
    request = framed("SessionRequest", id=1, call={"op": "zeros", "args": [[size // 4]]})
    stream = http2.send(http2.open(SESSION), request, end=True)
    while len(http2.data[stream]) < 60 * KIB:
        http2.step()
    return stream


@pytest.mark.flags("--max-all-unread=8M")
def test_the_output_of_an_ended_session_counts(peer, http2):
    stream = leave_a_session_unread(http2, 7 * MIB)
    await_stats(peer, connections=1)
    with past("max_all_unread"):
        peer.result(ask_for(peer, 2 * MIB))
    http2.h2.reset_stream(stream)
    http2.sync()
    peer.result(ask_for(peer, 2 * MIB))


@pytest.mark.flags("--stall-timeout=50", "--max-all-unread=40M")
def test_paused_clients_are_kept_while_they_hold_little_together(daemon, peer, host):
    peer.ask("put", id=1, tensor=[1])
    for _ in range(2):
        unread = ask_for(peer, 4 * MIB)
        peer.await_input()
        other = daemon.connect()
        ask_for(other, 4 * MIB)
        other.await_input()
        await_stats(host, connections=2)
        peer.result(unread)
        peer.ask("get", id=1)


@pytest.mark.flags("--stall-timeout=100", "--max-all-unread=16M")
def test_output_that_nobody_reads_is_dropped(daemon, peer, host, http2):
    ask_for(host, 4 * MIB)
    host.await_input()
    stream = leave_a_session_unread(http2, 4 * MIB)
    await_stats(peer, connections=1, tensor_bytes=0)
    assert "--stall-timeout" in daemon.log()
    http2.h2.increment_flow_control_window(MIB, stream)
    check_failed(http2, stream, "--stall-timeout")


# Descriptors


def pass_descriptors(peer, count):
    """They come with a request that takes none."""
    with memfd(1) as file:
        socket.send_fds(peer.socket, [msgpack.packb([0, 900, "info", []])], [file.fileno()] * count)


@edge("max_passed")
def test_descriptors_that_wait_on_one_connection(peer, host):
    pass_descriptors(peer, limit(peer, "max_passed"))
    peer.result(900)
    pass_descriptors(peer, 1)
    with past("max_passed"):
        peer.result(0)
    check_serves(host)


@edge("max_all_passed")
@pytest.mark.flags("--max-all-passed=20")
def test_the_descriptors_that_have_waited_longest_make_room(daemon):
    oldest, newer, modest = peers = [daemon.connect() for _ in range(3)]
    await_stats(modest, connections=3)
    before = descriptors(daemon)
    for peer in oldest, newer:
        pass_descriptors(peer, 10)
        peer.result(900)
    attach(modest)
    check_serves(*peers)
    pass_descriptors(newer, 1)
    with past("max_all_passed"):
        oldest.result(0)
    oldest.await_close()
    check_serves(newer, modest)
    assert descriptors(daemon) == before - 1 + 11


@pytest.mark.parametrize("rest", [[], [[], 0], [[], bytes(1000)]], ids=["short", "long", "large"])
def test_an_attach_in_a_bad_envelope_takes_its_descriptor_along(peer, rest):
    with memfd(1) as file:
        socket.send_fds(peer.socket, [msgpack.packb([0, 900, "attach", *rest])], [file.fileno()])
    with refused(Code.INVALID_ARGUMENT, "not msgpack-RPC"):
        peer.result(900)
    with refused(Code.INVALID_ARGUMENT, "no file descriptor"):
        peer.ask("attach", id=1, size=1)
