"""No client holds up the others. Nothing here is timed: each test asserts an order of events."""

import os
import select
import signal

import msgpack
import numpy as np
import pytest

from harness import Code, Peer, RpcError, strided
from support import GO_ON, await_stats, define, refused, send_endless_call, values


def has_input(peer):
    return bool(select.select([peer.socket], [], [], 0)[0])


def pause(daemon):
    """Stops the daemon, so that it finds all that is sent meanwhile in one turn."""
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)


def test_others_are_served_while_a_long_message_is_admitted(peer, host):
    count = 100_000
    peer.send("call", op="aten::neg", args=[1], keep=list(range(1, count + 1)))
    seen = set()
    while not has_input(peer):
        seen.add(host.ask("stats")["handles"])
    assert seen - {0, count}


@pytest.mark.both_wires
def test_a_client_may_leave_while_its_long_message_is_read(daemon, wire):
    watcher = daemon.connect(Peer)
    leaver = daemon.connect()
    leaver.send("call", op="aten::neg", args=[1], keep=list(range(1, 50_000)))
    watcher.ask("info")
    leaver.close()
    await_stats(watcher, connections=1, handles=0, tensor_bytes=0)


def test_a_long_message_before_a_close_still_counts(peer, host):
    define(host, "test::ints() -> int[]", key="CompositeExplicitAutograd")
    request = peer.send("call", op="test::ints", args=[])
    numbers = list(range(200_000))
    host.next_invoke().reply([numbers])
    host.close()
    assert peer.result(request) == [numbers]


def test_a_client_that_leaves_with_much_goes_by_slices_and_covers_nothing(peer, host):
    count = 10_000
    host.register(op="aten::neg", key="CPU", override=True)  # the oldest, and so the last to go
    host.send_together(
        *([2, "define", [{"schema": f"test::f{i}(Tensor x) -> Tensor"}]] for i in range(count))
    )
    for i in range(16):
        host.ask("create_key", name=f"Key{i}", above="Python")
    assert sum(name.startswith("test::") for name in peer.ask("ops")) == count
    host.close()
    while peer.ask("table", op="aten::neg")["CPU"]["registration"]:
        pass
    assert values(peer.call("aten::neg", [1])) == [-1]
    await_stats(peer, connections=1, registrations=0, keys=0)


@pytest.mark.flags("--threads", 1)
def test_many_streams_buy_no_more_turns(peer, host):
    """The hog's own short call waits behind its streams, but another's longer call doesn't."""
    ones = np.ones(1 << 15, np.float32)
    short, longer = (strided(ones, [rows, 1 << 14], [1, 1]) for rows in (1 << 11, 1 << 13))
    for i in range(100):
        send_endless_call(host, stream=i)
    host.ask("info", stream=999)
    host.send("call", op="aten::sum", args=[short], stream=999)
    assert values(peer.call("aten::sum", longer)) == 1 << 27
    assert not has_input(host)


def test_a_flood_on_many_connections_is_read_by_turns(daemon, peer):
    flood = msgpack.packb([2, "call", [{"op": "aten::neg", "args": [1]}]]) * 200
    flooders = [daemon.connect() for _ in range(100)]
    for flooder in flooders:
        flooder.ask("info")
    pause(daemon)
    requests = []
    for flooder in flooders:
        flooder.send_bytes(flood)
        requests.append(flooder.send("call", op="aten::neg", args=[[2]]))
    for flooder in flooders[::2]:
        flooder.close()
    daemon.process.send_signal(signal.SIGCONT)
    for flooder, request in zip(flooders[1::2], requests[1::2], strict=True):
        assert values(flooder.result(request)) == [-2]
    await_stats(peer, connections=51)


def impose_key(host):
    host.ask("create_key", name="Spy", above="Python", everyone=True, override=True)
    host.register(key="Spy")


def impose_fallback(host):
    host.register(key="ADInplaceOrView", override=True)


@pytest.mark.flags("--kernel-timeout", 200)
@pytest.mark.parametrize("impose", [impose_key, impose_fallback])
def test_a_hung_host_is_passed_over_until_it_speaks(peer, host, impose):
    impose(host)
    with refused(Code.DEADLINE_EXCEEDED, "--kernel-timeout"):
        peer.call("aten::neg", [1])
    assert values(peer.call("aten::neg", [2])) == [-2]

    host.next_invoke().reply(GO_ON)  # too late for its call
    host.ask("info")
    peer.send("call", op="aten::abs", args=[[3]])
    assert host.next_invoke().op == "aten::abs"


@pytest.mark.flags("--kernel-timeout", 20)
def test_a_hung_kernel_that_was_asked_for_stays(peer, host):
    host.ask("create_key", name="Spy", above="Python")
    host.register(key="Spy")
    for _ in range(2):
        with refused(Code.DEADLINE_EXCEEDED, "--kernel-timeout"):
            peer.call("aten::neg", [1], include=["Spy"])


@pytest.mark.both_wires
def test_long_replies_arrive_whole_between_short_ones(daemon, peer):
    host = daemon.connect(Peer)
    define(host, "test::ints() -> int[]", key="CompositeExplicitAutograd")
    numbers = list(range(20_000))
    requests = [peer.send("call", op="test::ints", args=[], stream=i) for i in (1, 2)]
    for _ in requests:
        host.next_invoke().reply([numbers])
    assert values(peer.call("aten::neg", [1])) == [-1]
    assert [peer.result(request) for request in requests] == [[numbers]] * 2


@pytest.mark.both_wires
@pytest.mark.parametrize("turns", [1, 4, 16])
def test_either_end_may_leave_while_a_long_message_is_written(daemon, peer, turns):
    watcher, host = daemon.connect(Peer), daemon.connect(Peer)
    define(host, "test::ints() -> int[]", key="CompositeExplicitAutograd")
    peer.send("call", op="test::ints", args=[])
    host.next_invoke().reply([[1] * 100_000])
    for _ in range(turns):
        watcher.ask("info")
    peer.close()

    define(host, "test::take(int[] x) -> ()", key="CompositeExplicitAutograd")
    request = watcher.send("call", op="test::take", args=[[1] * 100_000])
    for _ in range(turns):
        watcher.ask("info", stream=1)
    host.close()
    with pytest.raises(RpcError) as caught:
        watcher.result(request)
    assert caught.value.code in (Code.UNAVAILABLE, Code.NOT_FOUND, Code.UNIMPLEMENTED)


def test_the_long_queue_of_a_client_that_left_never_runs(peer, host):
    send_endless_call(host)
    late = {"name": "late", "publish": True, "text": "program(Tensor x) -> Tensor\nreturn %x"}
    host.send_together(*[[2, "call", [{"op": "aten::neg", "args": [1]}]]] * 10_000)
    host.notify("load", **late)
    host.ask("info", stream=1)
    host.close()
    await_stats(peer, connections=1, tensor_bytes=0)
    for _ in range(50):
        assert peer.ask("programs") == []


def test_lists_of_any_length_are_read_whole_between_pauses(peer):
    for rows, columns in [(2048, 1), (2049, 2), (3, 2048), (2, 4097)]:
        numbers = np.arange(rows * columns).reshape(rows, columns)
        assert values(peer.call("aten::neg", numbers.tolist())) == (-numbers).tolist()
