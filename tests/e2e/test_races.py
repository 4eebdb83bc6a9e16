"""Awkward moments and orders, and small messages that could ask for a great deal."""

import msgpack
import pytest

from harness import Code, tensor
from support import GO_ON, begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

ONE, TWO = {"id": 1}, {"id": 2}


def test_only_a_number_is_repeated_to_fill_a_list(peer):
    define(peer, "t::f(str[8] x) -> ()", lambda _: [], key="CompositeExplicitAutograd")
    with refused(Code.INVALID_ARGUMENT, "t::f", "'x'"):
        peer.call("t::f", "long")


def test_a_tensor_that_was_lent_on_ends_with_its_first_frame(peer, host):
    define(host, "t::f(Tensor(a!) x) -> ()", data=False)
    peer.ask("put", id=1, tensor=tensor([1]))
    request, outer = begin(peer, host, "t::f", ONE)
    _, inner = begin(host, host, "t::f", *outer.args)
    outer.reply([])
    peer.result(request)
    with refused(Code.NOT_FOUND):
        inner.call("add_", *inner.args, 1)
    assert held(peer, 1) == [1]


@pytest.mark.flags("--max-depth", 4)
def test_lending_on_without_a_parent_meets_the_depth_limit(host):
    define(host, "t::f(Tensor x) -> ()", data=False)
    args = [tensor([1])]
    for stream in range(1, 5):
        args = begin(host, host, "t::f", *args, stream=stream)[1].args
    with refused(Code.RESOURCE_EXHAUSTED, "max-depth"):
        host.call("t::f", *args, timeout_ms=5000)


@pytest.mark.parametrize("second", ["no tensor", tensor([7, 8])], ids=["type", "shape"])
def test_a_reply_that_does_not_fit_writes_nothing(peer, second):
    schema = "t::f(Tensor(a!) x, Tensor(b!) y) -> (Tensor(a!), Tensor(b!))"
    define(peer, schema, lambda _: [tensor([9]), second])
    peer.ask("put", id=1, tensor=tensor([1]))
    peer.ask("put", id=2, tensor=tensor([2]))
    with refused(Code.INTERNAL, "result 1"):
        peer.call("t::f", ONE, TWO)
    assert held(peer, 1) == [1]


@pytest.mark.flags("--max-unread", 1 << 20)
@pytest.mark.msgpack_only
def test_a_batch_can_be_written_before_any_reply_is_read(peer):
    peer.socket.settimeout(10)
    peer.socket.sendall(msgpack.packb([0, 0, "call", [{"op": "ones", "args": [[1 << 20]]}]]))
    for number in range(1, 1025):
        fields = {"op": "neg", "args": [tensor([number] * 128)]}
        peer.socket.sendall(msgpack.packb([0, number, "call", [fields]]))
    peer.socket.setblocking(False)
    assert values(peer.result(1024)) == [-1024] * 128


@pytest.mark.flags("--max-unread", 1 << 16)
@pytest.mark.parametrize("method", ["info", "no such method"])
@pytest.mark.msgpack_only
def test_a_client_that_never_reads_is_read_no_further(peer, method):
    peer.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        peer.socket.sendall(msgpack.packb([0, 1, method, []]) * 1_000_000)
    peer.close()


@pytest.mark.msgpack_only
def test_going_on_passes_over_a_tall_stack_of_fallthroughs(peer):
    fields = {"op": "neg", "key": "CPU", "override": True}
    for _ in range(60_000):
        peer.notify("register", kind="fallthrough", **fields)
    peer.register(lambda _: GO_ON, **fields)
    assert values(peer.call("neg", tensor([1]))) == [-1]
