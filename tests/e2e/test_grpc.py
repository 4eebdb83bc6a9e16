"""What gRPC has that msgpack-RPC has not. The mark `both_wires` covers what they share."""

import queue

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness import DTYPES, Code, Peer, array, tensor
from harness.grpc_peer import GrpcPeer, fill, messages
from support import await_stats, begin, define, endless_call, held, refused, values

UNARY = "t::f(Tensor x) -> Tensor"


@pytest.fixture
def wire():
    return GrpcPeer


def readable(peer, argument):
    future = peer.begin_unary("call", op="clone", args=[argument], as_values=True)
    peer.await_unary(future)
    return future.result().results[0].tensor


# Sessions and unary calls


def test_the_welcome_gives_the_version_and_a_token_of_its_own(peer, host):
    info = peer.ask("info")
    assert (peer.welcome.version, peer.welcome.protocol) == (info["version"], info["protocol"])
    assert len({peer.welcome.token, host.welcome.token}) == 2


def test_reports_are_the_same_by_every_route(daemon, peer):
    raw = daemon.connect(Peer)
    for method in ("info", "stats", "ops", "schema", "table"):
        fields = {"op": "neg"} if method in ("schema", "table") else {}
        wanted = raw.ask(method, **fields)
        assert peer.ask(method, **fields) == wanted
        assert peer.unary(method, peer.welcome.token, **fields) == wanted


def test_a_token_brings_unary_calls_into_its_session_from_any_connection(peer, host):
    token = peer.welcome.token
    host.unary("allocate", token, id=1, dtype="int8", shape=[2])
    host.unary("write", token, id=1, data=b"\x03", start=1)
    host.unary("call", token, op="neg", args=[{"id": 1}], keep=[2])
    assert held(peer, 2) == array(host.unary("get", token, id=2)).tolist() == [0, -3]
    for stranger in (host.welcome.token, None):
        with refused(Code.NOT_FOUND):
            host.unary("get", stranger, id=2)


def test_a_kernel_may_make_its_requests_as_unary_calls(peer, host):
    token = host.welcome.token
    registration = host.unary("register", token, op="neg", key="CPU", override=True)
    request, invoke = begin(peer, host, "neg", [2])
    invoke.reply(host.unary("redispatch", token, parent=invoke.frame))
    assert values(peer.result(request)) == [-2]
    assert host.unary("unregister", token, registration=registration) is None


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("put", {"id": 1, "tensor": [1]}),
        ("allocate", {"id": 1, "dtype": "int8", "shape": [1]}),
        ("call", {"op": "neg", "args": [[1]], "keep": [1]}),
        ("call", {"op": "neg", "args": [[1]], "keep": True}),
        ("call", {"op": "neg", "args": [[1]], "inline_limit": 100}),
        ("define", {"schema": UNARY}),
        ("register", {"op": "neg", "key": "PrivateUse1"}),
    ],
)
def test_a_call_outside_a_session_can_leave_nothing_behind(peer, method, fields):
    with refused(Code.FAILED_PRECONDITION, "opd-session"):
        peer.unary(method, **fields)


def test_the_end_of_a_session_fails_its_calls_and_its_token(peer, host):
    define(peer, UNARY)
    pending = peer.begin_unary("call", host.welcome.token, op="t::f", args=[[1]])
    peer.next_invoke()
    host.close()
    with refused(Code.UNAVAILABLE, "session has ended"):
        peer.await_unary(pending)
    for token in (host.welcome.token, "short"):
        with refused(Code.UNAVAILABLE, "unknown or has ended"):
            peer.unary("info", token)


def test_a_half_closed_session_is_answered_and_ends_well(peer, host):
    define(host, UNARY)
    request, invoke = begin(peer, host, "t::f", [1])
    peer.half_close()
    invoke.reply([[5]])
    assert values(peer.result(request)) == [5]
    assert peer.stream.code() == grpc.StatusCode.OK


@pytest.mark.flags("--max-connections", 4)
def test_sessions_count_as_connections(peer):
    def open_session():
        return peer.channel.stream_stream("/opd.v1.Dispatcher/Session")(iter(keep_open.get, None))

    keep_open = queue.SimpleQueue()
    await_stats(peer, connections=1)
    sessions = [open_session() for _ in range(3)]
    for session in sessions:
        next(session)
    with refused(Code.RESOURCE_EXHAUSTED, "max-connections"):
        peer.unary("info")
    for session in sessions:
        session.cancel()
        keep_open.put(None)
    await_stats(peer, connections=1)
    assert peer.unary("stats")["connections"] == 2


# Deadlines, cancelling and stopping


@pytest.mark.parametrize("inside", [False, True], ids=["alone", "in a session"])
def test_cancelling_a_call_stops_its_work(peer, host, inside):
    future = peer.begin_unary("call", peer.welcome.token if inside else None, **endless_call())
    while not host.ask("stats")["tensor_bytes"]:
        assert not future.done()
    future.cancel()
    await_stats(peer, tensor_bytes=0)


def test_cancelling_a_queued_call_keeps_it_from_running(peer, host):
    define(host, UNARY)
    peer.ask("put", id=1, tensor=[1])
    request, invoke = begin(peer, host, "t::f", [1])
    with refused(Code.DEADLINE_EXCEEDED):
        peer.unary("call", peer.welcome.token, timeout=0.05, op="add_", args=[{"id": 1}, 1])
    peer.unary("info", peer.welcome.token, stream=1)
    invoke.reply([[1]])
    peer.result(request)
    assert held(peer, 1) == [1]


@pytest.mark.flags("--stop-timeout", 20)
def test_stopping_fails_late_calls_and_sessions_and_tells_watchers(daemon, peer, host):
    watch = health_pb2_grpc.HealthStub(peer.channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    define(host, UNARY)
    request, _ = begin(peer, host, "t::f", [1])
    future = peer.begin_unary("call", op="t::f", args=[[1]])
    host.next_invoke()
    daemon.process.terminate()
    with refused(Code.UNAVAILABLE, "stopping"):
        peer.result(request)
    with refused(Code.UNAVAILABLE, "stopping"):
        peer.await_unary(future)
    assert peer.stream.code() == grpc.StatusCode.UNAVAILABLE
    assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
    assert daemon.process.wait(60) == 0


# Messages


@pytest.mark.parametrize("text", [" 100% é\n\t", "start " + "é€" * 2000 + " cause"], ids=len)
def test_an_error_keeps_its_code_and_the_ends_of_its_text(peer, host, text):
    define(host, UNARY)
    future = peer.begin_unary("call", op="t::f", args=[[1]])
    host.next_invoke().fail([Code.NOT_FOUND, text])
    with refused(Code.NOT_FOUND, "t::f", text[:10], text[-10:]):
        peer.await_unary(future)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_can_be_asked_for_as_values(peer, dtype):
    result = readable(peer, tensor([[1, 0, 1]], dtype))
    assert not result.HasField("data")
    assert [list(row) for row in result.values.list_value] == [[1, 0, 1]]


def test_an_integer_that_json_would_round_is_spelled_out(peer):
    spelled = [str(-(2**63)), str(2**53 + 1), 2**53]
    assert list(readable(peer, {"values": spelled, "dtype": "int64"}).values.list_value) == spelled


@pytest.mark.parametrize("shape", [[1 << 15], [1 << 40, 0]])
def test_too_many_values_are_refused(peer, shape):
    with refused(Code.RESOURCE_EXHAUSTED, "as_values"):
        peer.call("zeros", shape, as_values=True)


def test_a_large_tensor_goes_both_ways_in_one_unary_call(peer):
    numbers = np.arange(1 << 21, dtype=np.int32)
    (result,) = peer.unary("call", op="neg", args=[tensor(numbers)])
    assert np.array_equal(array(result), -numbers)


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (b"", Code.INVALID_ARGUMENT, "no method"),
        (b"\xfa\x07\x00", Code.UNIMPLEMENTED, "unknown method"),
        (b"\x52\x03\xf8\x01\x01", Code.INVALID_ARGUMENT, "unknown field number 31"),
        (b"\x52\x02\x0a\x05", Code.INVALID_ARGUMENT, "not a valid opd.v1.CallRequest"),
    ],
)
def test_a_session_outlives_a_request_that_it_cannot_read(peer, body, code, words):
    peer.send_bytes(b"\x08\x63" + body)
    with refused(code, words):
        peer.result(0x63)
    assert values(peer.call("neg", [1])) == [-1]


def test_bytes_that_are_no_request_end_the_session(peer):
    peer.send_bytes(b"\xff")
    assert peer.stream.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_keep_with_all_false_keeps_nothing(peer):
    assert values(peer.unary("call", op="neg", args=[[1]], keep=False)) == [-1]


def test_keep_takes_ids_or_all_but_not_both(peer):
    request = fill(messages().SessionRequest(), {"id": 99, "call": {"op": "neg", "keep": [1]}})
    request.call.keep.all = True
    peer.send_bytes(request.SerializeToString())
    with refused(Code.INVALID_ARGUMENT, "not both"):
        peer.result(99)


# The standard services


def test_health_knows_the_daemon_and_its_services(peer):
    check = health_pb2_grpc.HealthStub(peer.channel).Check
    for name in ("", "opd.v1.Dispatcher"):
        response = check(health_pb2.HealthCheckRequest(service=name))
        assert response.status == response.SERVING
    with refused(Code.NOT_FOUND):
        peer.await_unary(check.future(health_pb2.HealthCheckRequest(service="other")))


def test_the_older_reflection_describes_every_service(peer):
    database = ProtoReflectionDescriptorDatabase(peer.channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert len(services) == 4
    assert services["opd.v1.Dispatcher"].methods_by_name["Call"].input_type.name == "CallRequest"
    assert list(database.FindAllExtensionNumbers("opd.v1.Tensor")) == []
    with pytest.raises(KeyError):
        pool.FindMessageTypeByName("opd.v1.Nothing")
