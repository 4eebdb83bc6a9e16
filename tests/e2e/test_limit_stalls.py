"""Limits on what is under way: half-sent messages, unread replies and unclaimed descriptors."""

import fcntl
import select
import socket
import termios

import msgpack
import numpy as np
import pytest

from grpc_calls import CALL, SESSION, framed
from harness import Code
from support import (
    await_stats,
    check_serves,
    descriptors,
    edge,
    eventually,
    limit,
    past,
    refused,
)
from test_limit_sizes import octets
from test_segments import attach, memfd

KIB, MIB = 1 << 10, 1 << 20
UINT8 = {"dtype": "uint8"}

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
    http2.check_past(http2.send(http2.open(CALL), LARGE_CALL[: 80 * KIB]), "--max-all-arriving")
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
    http2.check_past(stream, "--stall-timeout")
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
    http2.check_past(stream, "--stall-timeout")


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
