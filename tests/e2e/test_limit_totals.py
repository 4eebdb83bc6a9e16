"""Limits over all clients: whoever holds much is refused, and the others go on."""

import itertools

import pytest

from grpc_calls import CALL, NEG, Http2
from support import (
    await_stats,
    begin,
    check_serves,
    define,
    edge,
    is_pending,
    limit,
    past,
)
from test_limit_sizes import octets
from test_segments import attach, memfd

KIB, MIB = 1 << 10, 1 << 20
FEW = 32
UINT8 = {"dtype": "uint8"}
numbers = itertools.count(1)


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
    http2.check_past(streams.pop(), "--max-all-grpc-calls")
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
