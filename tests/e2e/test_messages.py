"""Framing, malformed messages, closing, and clients that don't read."""

import contextlib
import random

import msgpack
import numpy as np
import pytest

from harness import Code, array, tensor
from support import (
    await_stats,
    begin,
    define,
    held,
    is_pending,
    refused,
    send_endless_call,
    values,
)

NEGATE = msgpack.packb([0, 7, "call", [{"op": "neg", "args": [tensor([1, 2])]}]])


def test_a_message_may_be_split_anywhere(peer, host):
    for cut in range(1, len(NEGATE)):
        peer.send_bytes(NEGATE[:cut])
        host.ask("info")  # by now the daemon has read the first piece
        peer.send_bytes(NEGATE[cut:])
        assert values(peer.result(7)) == [-1, -2]


def test_many_messages_may_share_one_write_and_one_id(peer):
    peer.send_bytes(NEGATE * 2000)
    assert all(values(peer.result(7)) == [-1, -2] for _ in range(2000))


@pytest.mark.parametrize("msgid", [0, 2**31, 2**32 - 1])
def test_an_id_is_echoed(peer, msgid):
    peer.send_message([0, msgid, "free", [{"ids": []}]])
    assert peer.next_reply() == [1, msgid, None, None]


@pytest.mark.parametrize("params", [[], [{}], [{"stream": None, "timeout_ms": None}]])
def test_fields_may_be_absent_or_nil(peer, params):
    peer.send_message([0, 1, "info", params])
    assert "version" in peer.result(1)


def test_a_stock_clients_greeting_does_no_harm(peer):
    peer.send_message([2, b"nvim_set_client_info", ["pynvim", {}, "remote", {}, {}]])
    peer.send_message([0, 100, "nvim_get_api_info", []])
    peer.send_message([1, 0, "a response to nothing", None])
    peer.send_message([0, 101, b"info", []])
    with refused(Code.UNIMPLEMENTED, "nvim_get_api_info"):
        peer.result(100)
    assert "version" in peer.result(101)
    assert peer.replies == []


def test_a_notification_gets_no_reply_even_if_it_fails(peer):
    peer.notify("free", ids="none")
    peer.notify("free", ids=[1])
    peer.ask("info")
    assert peer.replies == []


METHODS = (
    "info stats ops schema table call redispatch put get write free define register unregister"
)


def test_every_method_names_an_unknown_field(peer):
    for method in METHODS.split():
        with refused(Code.INVALID_ARGUMENT, "colour"):
            peer.ask(method, colour="red")


@pytest.mark.parametrize(
    ("method", "fields", "culprit"),
    [
        ("call", {}, "op"),
        ("call", {"op": 5}, "op"),
        ("call", {"op": "neg", "args": 1}, "args"),
        ("call", {"op": "neg", "args": [1], "kwargs": [1]}, "kwargs"),
        ("call", {"op": "neg", "args": [1], "keep": "yes"}, "keep"),
        ("call", {"op": "neg", "args": [1], "include": "CPU"}, "include"),
        ("call", {"op": "neg", "args": [1], "defaults": "no"}, "defaults"),
        ("info", {"stream": "main"}, "stream"),
        ("info", {"timeout_ms": -1}, "timeout_ms"),
        ("put", {"id": 1}, "tensor"),
        ("get", {"id": "one"}, "id"),
        ("free", {"ids": 1}, "ids"),
        ("define", {"schema": 1}, "schema"),
        ("register", {"key": "PrivateUse1", "kind": "other"}, "kind"),
        ("redispatch", {}, "parent"),
    ],
)
def test_a_missing_or_mistyped_field_is_named(peer, method, fields, culprit):
    with refused(Code.INVALID_ARGUMENT, culprit):
        peer.ask(method, **fields)


@pytest.mark.parametrize("params", [[1], [{}, {}], [[]], {"op": "neg"}, [{1: 2}]], ids=repr)
def test_bad_params_are_an_error_that_keeps_the_connection(peer, params):
    peer.send_message([0, 50, "info", params])
    with refused(Code.INVALID_ARGUMENT):
        peer.result(50)
    assert "version" in peer.ask("info")


def test_a_name_with_a_nul_is_not_taken_for_its_start(peer):
    for fields in ({"op": "neg\0x"}, {"op": "neg", "include": ["Meta\0"]}):
        peer.send("call", args=[1], **fields)
        assert peer.next_reply()[2][0] in (Code.INVALID_ARGUMENT, Code.NOT_FOUND)


def test_an_error_is_valid_utf8_whatever_it_quotes(peer):
    for name in (b"\xff\xfeop", "\N{SNOWMAN}".encode() * 5000):
        peer.send_bytes(b"\x94\x00\x01\xa6schema\x91\x81\xa2op\xda" + len(name).to_bytes(2) + name)
        code, message = peer.next_reply()[2]
        assert code in (Code.INVALID_ARGUMENT, Code.NOT_FOUND)
        assert isinstance(message, str)


@pytest.mark.parametrize(
    "garbage",
    [b"\xc1", b"GET / HTTP/1.1\r\n\r\n", b"\x90", b"\x94\x07\x01\xa4info\x90", b"\x81\x01\x02"],
)
def test_what_is_not_msgpack_rpc_ends_only_its_own_connection(peer, host, garbage):
    host.ask("put", id=1, tensor=[1])
    peer.send_bytes(garbage)
    peer.await_close()
    assert held(host, 1) == [1]


@pytest.mark.parametrize(
    "promise", [b"\xdd\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff", b"\xc6\xff\xff\xff\xff"]
)
def test_a_huge_declared_size_holds_up_nobody(peer, host, promise):
    peer.send_bytes(b"\x94\x00\x01\xa4info\x91" + promise)
    assert values(host.call("neg", [1])) == [-1]


def test_deep_nesting_is_an_error_that_keeps_the_connection(peer):
    peer.send_bytes(b"\x94\x00\x32\xa4info" + b"\x91" * 100_000 + b"\x00")
    assert peer.next_reply()[2][0] in (Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED)
    assert "version" in peer.ask("info")


def test_damaged_messages_harm_nobody_else(daemon, host):
    rng = random.Random(1)
    host.ask("put", id=1, tensor=[1])
    for _ in range(1500):
        message = bytearray(NEGATE)
        for _ in range(rng.randint(1, 3)):
            message[rng.randrange(len(message))] = rng.randrange(256)
        with daemon.connect() as peer, contextlib.suppress(ConnectionError):
            peer.send_bytes(bytes(message) + NEGATE)
            peer.half_close()
            peer.await_close()
    assert held(host, 1) == [1]


def test_a_large_tensor_goes_both_ways(peer):
    data = np.arange(8 << 20, dtype=np.int32)
    assert np.array_equal(array(peer.call("neg", tensor(data))[0]), -data)


def test_after_a_half_close_what_was_received_is_answered(peer, host):
    define(host, "t::f(Tensor x) -> Tensor")
    parked, invoke = begin(peer, host, "t::f", [1.0])
    queued = [peer.send("call", op="ones", args=[[1 << 18]]) for _ in range(4)]
    peer.send_bytes(NEGATE[:-1])
    peer.half_close()
    host.ask("info")
    invoke.reply([[5.0]])
    peer.await_close()
    assert values(peer.result(parked)) == [5]
    assert all(array(peer.result(request)[0]).all() for request in queued)


@pytest.mark.parametrize("half_first", [False, True])
def test_a_full_close_cancels_running_and_queued_requests(peer, host, half_first):
    ran = []
    define(host, "t::log(Tensor x) -> ()", lambda invoke: ran.append(invoke) or [])
    running = send_endless_call(peer)
    peer.send("call", op="t::log", args=[[1.0]])
    assert is_pending(peer, running)
    if half_first:
        peer.half_close()
        host.ask("info")
    peer.close()
    await_stats(host, connections=1, tensor_bytes=0)
    assert ran == []


def test_a_client_that_leaves_with_replies_unread_harms_nobody(peer, host):
    for _ in range(8):
        peer.send("call", op="ones", args=[[1 << 20]])
    host.ask("info")
    peer.close()
    await_stats(host, connections=1, tensor_bytes=0)


@pytest.mark.flags("--max-unread", 1 << 20)
def test_requests_wait_while_too_many_replies_are_unread(peer, host):
    requests = [peer.send("call", op="ones", args=[[1 << 18]]) for _ in range(16)]
    last = peer.send("define", schema="t::f() -> ()")
    for _ in range(200):
        assert host.ask("stats")["registrations"] == 0
    assert all(array(peer.result(request)[0]).all() for request in requests)
    assert peer.result(last) > 0
