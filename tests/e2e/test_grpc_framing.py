"""gRPC frame by frame: what stock clients won't do, such as stop reading or send nonsense."""

import contextlib
import random
import socket

import h2.config
import h2.connection
import h2.events
import h2.settings
import numpy as np
import pytest

from grpc_calls import CALL, NEG, SESSION, Http2, framed
from harness import Code, tensor
from harness.peer import PATIENCE
from support import await_stats, define, endless_call, values

MIB = 1 << 20


BAD_CALLS = {
    "unknown method": ({":path": CALL + "s"}, NEG, Code.UNIMPLEMENTED),
    "encoding": ({"grpc-encoding": "gzip"}, NEG, Code.UNIMPLEMENTED),
    "compressed": ({}, b"\1" + NEG[1:], Code.UNIMPLEMENTED),
    "bad timeout": ({"grpc-timeout": "123456789S"}, NEG, Code.INVALID_ARGUMENT),
    "no time": ({"grpc-timeout": "0n"}, NEG, Code.DEADLINE_EXCEEDED),
    "no request": ({}, b"", Code.INVALID_ARGUMENT),
    "half a request": ({}, NEG[:-1], Code.INVALID_ARGUMENT),
    "two requests": ({}, NEG + NEG, Code.INVALID_ARGUMENT),
    "no protobuf": ({}, b"\0\0\0\0\1\xff", Code.INVALID_ARGUMENT),
    "a session in a session": ({":path": SESSION, "opd-session": "x"}, b"", Code.INVALID_ARGUMENT),
}


@pytest.mark.parametrize(("headers", "data", "code"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_bad_call_fails_alone(http2, headers, data, code):
    assert http2.status(http2.send(http2.open(CALL, **headers), data, end=True)) == code
    http2.check_serves()


@pytest.mark.parametrize(
    ("headers", "status"), [({"content-type": "text/plain"}, "415"), ({":method": "GET"}, "405")]
)
def test_what_is_not_grpc_gets_an_http_error(http2, headers, status):
    stream = http2.send(http2.open(CALL, **headers), b"", end=True)
    assert (http2.status(stream), http2.headers[stream][":status"]) == (3, status)


def test_the_authority_may_be_a_path(http2):
    http2.check_serves(**{":authority": "/run/opd.sock"})


def test_an_oversized_request_is_refused_at_its_prefix(http2):
    assert http2.status(http2.send(http2.open(CALL), b"\0\xff\xff\xff\xff")) == 8


@pytest.mark.flags("--max-pending-memory", MIB)
def test_unfinished_requests_share_a_limit(http2):
    start = b"\0" + MIB.to_bytes(4) + bytes(MIB * 3 // 4)
    _, second = (http2.send(http2.open(CALL), start) for _ in range(2))
    assert http2.status(second) == Code.RESOURCE_EXHAUSTED
    assert "max-pending-memory" in http2.headers[second]["grpc-message"]


def test_a_session_reads_messages_however_they_are_split(http2):
    stream = http2.open(SESSION)
    for byte in b"".join(framed("SessionRequest", id=n, stats={}) for n in range(3)):
        http2.send(stream, bytes([byte]))
    assert http2.status(http2.send(stream, b"", end=True)) == 0
    _, *answers = http2.messages(stream, "SessionResponse")
    assert [(each.id, each.WhichOneof("body")) for each in answers] == [
        (n, "stats") for n in range(3)
    ]


@pytest.mark.parametrize("timeout", ["20m", "20000u", "20000000n"])
def test_the_daemon_itself_keeps_a_deadline(http2, peer, timeout):
    stream = http2.open(CALL, **{"grpc-timeout": timeout})
    http2.send(stream, framed("CallRequest", **endless_call()), end=True)
    assert http2.status(stream) == Code.DEADLINE_EXCEEDED
    await_stats(peer, tensor_bytes=0)


@pytest.mark.flags("--max-running", 4096)
def test_a_flood_of_cancelled_calls_leaves_the_connection_open_and_room_for_work(http2):
    for _ in range(12000):
        http2.h2.reset_stream(http2.send(http2.open(CALL), NEG, end=True))
    http2.check_serves()


@pytest.mark.flags("--max-unread", MIB)
@pytest.mark.edge("max_unread")
def test_a_session_that_is_not_read_waits_and_then_catches_up(http2, peer):
    http2.reading = False
    stream = http2.open(SESSION)
    for number in range(16):
        http2.send(
            stream, framed("SessionRequest", id=number, call={"op": "ones", "args": [[MIB // 4]]})
        )
    http2.sync()
    assert 0 < peer.ask("stats")["tensor_bytes"] <= 3 * MIB
    http2.h2.increment_flow_control_window(1 << 30, stream)
    assert http2.status(http2.send(stream, b"", end=True)) == 0
    _, *answers = http2.messages(stream, "SessionResponse")
    assert [len(each.call.results[0].tensor.data) for each in answers] == [MIB] * 16


@pytest.mark.flags("--max-unread", 1 << 16)
def test_a_session_that_is_never_read_is_given_no_more_room(http2):
    http2.reading = False
    stream = http2.open(SESSION)
    batch = framed("SessionRequest", info={}) * 8192
    for _ in range(64):
        if http2.h2.local_flow_control_window(stream) < len(batch):
            break
        http2.send(stream, batch)
        http2.sync()
    assert http2.h2.local_flow_control_window(stream) < len(batch)


@pytest.mark.flags("--max-unread-invokes", MIB)
@pytest.mark.edge("max_unread_invokes")
def test_calls_fail_once_a_session_has_too_many_invokes_unread(http2, peer):
    http2.reading = False
    stream = http2.open(SESSION)
    http2.send(stream, framed("SessionRequest", define={"schema": "t::f(Tensor x) -> ()"}))
    http2.send(stream, framed("SessionRequest", register={"op": "t::f", "key": "CPU"}))
    http2.sync()
    for number in range(16):
        peer.send("call", op="t::f", args=[tensor(np.zeros(1 << 15))], stream=number)
    assert "max-unread-invokes" in peer.next_reply()[2][1]


@pytest.mark.edge("max_unread_reflection")
def test_reflection_is_refused_while_a_connection_has_much_of_it_unread(http2):
    def ask(times):
        stream = http2.open("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        http2.send(stream, b"\0\0\0\0\x0b\x1a\x09opd.proto" * times, end=True)
        http2.sync()
        return stream

    http2.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
    unread = ask(1000)
    refused = ask(1)
    http2.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30})
    assert http2.status(unread) == http2.status(refused) == Code.RESOURCE_EXHAUSTED
    assert http2.status(ask(1)) == 0


def test_damaged_conversations_leave_the_daemon_serving(daemon, peer):
    define(peer, "t::f(Tensor x) -> Tensor", key="Meta")
    recorder = Http2(daemon.socket)
    recorder.socket.close()
    recorder.h2 = h2.connection.H2Connection()
    recorder.h2.initiate_connection()
    session = recorder.open(SESSION, **{"grpc-timeout": "1S"})
    for fields in (
        {"put": {"id": 1, "tensor": tensor([1, 2])}},
        {"register": {"op": "t::f", "key": "CPU", "override": True}},
        {"call": {"op": "t::f", "args": [{"id": 1}], "keep": True}},
        {"reply": {"results": [[1.5]]}, "id": 1},
        {"get": {"id": 1, "as_values": True, "stream": 1}},
    ):
        recorder.send(session, framed("SessionRequest", **fields))
        recorder.send(recorder.open(CALL), NEG, end=True)
    recorder.h2.reset_stream(session)
    conversation = recorder.h2.data_to_send()
    chance = random.Random(1)
    for _ in range(500):
        damaged = bytearray(conversation)
        for _ in range(chance.randrange(4)):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 1, chance.randrange(256)])
        with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(ConnectionError):
            client.settimeout(PATIENCE)
            client.connect(str(daemon.socket))
            cut = chance.randrange(1, len(damaged))
            client.sendall(damaged[:cut])
            peer.ask("info")
            client.sendall(damaged[cut:])
    assert values(peer.call("neg", [1])) == [-1]
