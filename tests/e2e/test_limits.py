"""Past a limit a request is refused by that limit's name, and below it again all is as before."""

import numpy as np
import pytest

from harness import Code, array, tensor
from support import await_stats, begin, define, past, refused, values

pytestmark = pytest.mark.both_wires

MIB = 1 << 20


@pytest.mark.flags("--max-memory", 16 * MIB)
def test_memory_is_shared_by_all_and_comes_back(peer, host):
    peer.call("zeros", [3 * MIB], keep=[1])
    with past("max-memory"):
        host.call("zeros", [2 * MIB], keep=[1])
    with past("max-memory"):
        host.ask("put", id=1, tensor=tensor(np.zeros(MIB)))
    assert array(peer.ask("get", id=1)).size == 3 * MIB
    peer.ask("free", ids=[1])
    assert host.call("zeros", [3 * MIB], keep=[1])[0]["shape"] == [3 * MIB]


def test_a_small_tensor_that_would_be_huge_to_send_is_refused(peer):
    peer.call("expand", [1.0], [1 << 40], keep=[1])
    with refused(Code.RESOURCE_EXHAUSTED):
        peer.ask("get", id=1)
    define(peer, "t::f(Tensor x) -> ()")
    with refused(Code.RESOURCE_EXHAUSTED, "t::f"):
        peer.call("t::f", {"id": 1})


@pytest.mark.flags("--max-message", MIB, "--max-values", 1000)
def test_an_oversized_message_is_refused_and_the_next_is_read(peer):
    for argument in (tensor(np.zeros(MIB)), [0] * 1000):
        with refused(Code.RESOURCE_EXHAUSTED, "limit"):
            peer.call("neg", argument)
        assert values(peer.call("neg", [1])) == [-1]


@pytest.mark.flags("--max-message", MIB)
def test_an_oversized_reply_fails_its_call_at_once(peer, host):
    define(host, "t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, "t::f", [0])
    invoke.reply([tensor(np.zeros(MIB))])
    with refused(Code.RESOURCE_EXHAUSTED, "t::f"):
        peer.result(request)


@pytest.mark.flags("--max-handles", 2)
@pytest.mark.edge("max_handles")
def test_handles_are_limited_for_each_client(peer, host):
    for handle in (1, 2):
        peer.ask("put", id=handle, tensor=[1])
    for keep in ([3], True):
        with past("max-handles"):
            peer.call("neg", [1], keep=keep)
    host.ask("put", id=1, tensor=[1])
    peer.notify("free", ids=[1])
    peer.ask("put", id=3, tensor=[1])


@pytest.mark.flags("--max-registrations", 2)
@pytest.mark.edge("max_registrations")
def test_registrations_are_limited_for_each_client(peer, host):
    kernel = define(peer, "t::f(Tensor x) -> ()")
    with past("max-registrations"):
        peer.ask("define", schema="t::g() -> ()")
    assert "t::g" not in peer.ask("ops")
    host.ask("define", schema="t::g() -> ()")
    peer.ask("unregister", registration=kernel)
    peer.register(op="t::f", key="Meta")


@pytest.mark.parametrize("flag", ["max-pending", "max-streams", "max-running"])
@pytest.mark.edge("max_pending", "max_streams", "max_running")
def test_calls_past_a_limit_are_refused_while_replies_are_still_read(start, flag):
    peer = start(f"--{flag}", 4).connect()
    define(peer, "t::f(Tensor x) -> ()")
    calls = [begin(peer, peer, "t::f", [0], stream=n) for n in range(4)]
    with past(flag):
        peer.call("t::f", [0], stream=4)
    for request, invoke in calls:
        invoke.reply([])
        assert peer.result(request) == []


@pytest.mark.flags("--max-pending-memory", MIB)
@pytest.mark.edge("max_pending_memory")
def test_queued_bytes_are_limited(peer, host):
    define(host, "t::f(Tensor x) -> ()")
    _, invoke = begin(peer, host, "t::f", [0])
    large = tensor(np.ones(MIB // 12))
    fits, excess = (peer.send("call", op="sum", args=[large]) for _ in range(2))
    with past("max-pending-memory"):
        peer.result(excess)
    invoke.reply([])
    assert values(peer.result(fits)) == MIB // 12


@pytest.mark.flags("--max-connections", 8)
@pytest.mark.msgpack_only
@pytest.mark.edge("max_connections")
def test_a_connection_past_the_limit_is_closed(daemon, peer):
    await_stats(peer, connections=1)
    others = [daemon.connect() for _ in range(7)]
    daemon.connect().await_close()
    others[0].close()
    await_stats(peer, connections=7)
    assert daemon.connect().ask("stats")["connections"] == 8
    daemon.disconnect()
    daemon.stop()


@pytest.mark.flags("--max-pending", 2)
def test_a_free_sent_as_a_notification_is_never_pending(peer, host):
    define(host, "t::wait() -> ()", key="CompositeExplicitAutograd")
    for handle in range(1, 6):
        peer.ask("put", id=handle, tensor=[1])
    begin(peer, host, "t::wait")
    for handle in range(1, 6):
        peer.notify("free", ids=[handle])
    assert peer.ask("stats", stream=1)["handles"] == 0
