"""TCP: the token on both wires, and what a connection may do before it has shown it."""

import socket
import subprocess
from dataclasses import replace

import grpc
import msgpack
import numpy as np
import pytest

from harness import Code, Peer, array, build_folder, tensor
from harness.grpc_peer import GrpcPeer, bearer, fill, messages, open_channel
from harness.http2_frames import Frames
from support import await_stats, begin, define, refused, send_endless_call, values

TOKEN = b"0123456789abcdef"
SERVING = b"\x08\x01"


@pytest.fixture
def daemon(shared):
    yield shared
    shared.disconnect()
    await_stats(shared.connect(), connections=1, handles=0, registrations=0)
    shared.disconnect()


def stranger(daemon):
    return daemon.connect_tcp(Peer, replace(daemon.tcp, token=None))


def assert_turned_away(peer, code, word):
    _, _, error, _ = peer.next_reply()
    assert error[0] == code
    assert word in error[1]
    peer.await_close()
    assert not peer.replies


def authenticate(token):
    return [0, 1, "authenticate", [{"token": token}]]


def test_tcp_is_off_unless_asked_for_and_binds_loopback(start, daemon):
    assert start().connect().ask("info")["tcp"] is None
    assert daemon.tcp.host == "127.0.0.1"
    assert daemon.events("listening")[0]["tcp"] == daemon.tcp.target


def test_ipv6(start):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    assert start(tcp="[::1]:0").connect_tcp().ask("info")["tcp"].startswith("[::1]:")


@pytest.mark.both_wires
def test_a_client_with_the_token_is_a_guest(daemon, wire):
    guest = daemon.connect_tcp(wire)
    large = np.arange(1 << 18, dtype=np.float32)
    assert np.array_equal(array(guest.call("neg", tensor(large))[0]), -large)
    assert {"role": "guest", "rights": []}.items() <= guest.ask("info").items()
    with refused(Code.UNIMPLEMENTED, "TCP", "Unix socket"):
        guest.ask("attach", id=1, size=4096)
    owner = daemon.connect(wire)
    assert owner.ask("authenticate", token="any") is None
    assert owner.ask("info")["role"] == "owner"
    assert owner.ask("info")["rights"] == ["override", "watch", "replace"]


@pytest.mark.both_wires
def test_only_the_whole_token_will_do(daemon, wire):
    token = daemon.tcp.token
    for wrong in ["", token[:-1], token + "0", "x" + token[1:], token[:-1] + "x", "x" * 2000]:
        with refused(Code.UNAUTHENTICATED, "--token-file"):
            daemon.connect_tcp(wire, replace(daemon.tcp, token=wrong))


def test_requests_may_follow_the_token_at_once(daemon):
    peer = stranger(daemon)
    large = tensor(np.ones(1 << 16, np.float32))
    data = msgpack.packb(authenticate(daemon.tcp.token))
    for byte in data[:-1]:
        peer.send_bytes(bytes([byte]))
    peer.send_bytes(data[-1:] + msgpack.packb([0, 2, "call", [{"op": "sum", "args": [large]}]]))
    assert peer.result(1) is None
    assert values(peer.result(2)) == 1 << 16


def test_nothing_runs_behind_a_wrong_token_and_a_writer_learns_why(daemon):
    peer = stranger(daemon)
    peer.send_together(authenticate("x" * 32), authenticate(daemon.tcp.token), [0, 2, "info", []])
    peer.await_input()
    for _ in range(16):
        peer.send("info", padding="x" * 1024)
    assert_turned_away(peer, Code.UNAUTHENTICATED, "--token-file")


@pytest.mark.parametrize(
    "first",
    [
        msgpack.packb([0, 1, "info", []]),
        msgpack.packb([0, 1, "authenticate", []]),
        msgpack.packb([0, 1, "authenticate", [5]]),
        msgpack.packb(authenticate(5)),
        msgpack.packb([2, "authenticate", [{"token": "x" * 32}]]),
        msgpack.packb([1, 1, None, None]),
        b"\x94\x00\x01\xacauthenticate\x91\x81\xa5token\xdb\x7f\xff\xff\xff" + bytes(64),
        b"R\x10",
        b"GET / HTTP/1.1\r\n\r\n",
    ],
    ids=range(9),
)
def test_anything_else_first_is_refused(daemon, first):
    peer = stranger(daemon)
    peer.send_bytes(first)
    assert_turned_away(peer, Code.UNAUTHENTICATED, "authenticate")


def test_each_grpc_call_needs_the_token_except_for_health(daemon):
    with open_channel(daemon.tcp) as channel:
        info = channel.unary_unary("/opd.v1.Dispatcher/Info")
        health = channel.unary_unary("/grpc.health.v1.Health/Check")
        reflect = channel.stream_stream("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo")
        list_services = b"\x3a\x01*"
        for _ in range(2):  # before and after the connection has carried a token
            assert health(b"") == SERVING
            for call in (lambda: info(b""), lambda: next(reflect(iter([list_services])))):
                with pytest.raises(grpc.RpcError) as caught:
                    call()
                assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
            assert b"Dispatcher" in next(
                reflect(iter([list_services]), metadata=bearer(daemon.tcp))
            )
        with pytest.raises(grpc.RpcError, match="--max-greeting"):
            health(bytes(10000))


def test_a_large_first_grpc_call_is_served_or_told_why_not(daemon):
    large = tensor(np.ones(1 << 16, np.float32))
    request = fill(messages().CallRequest(), {"op": "sum", "args": [large]}).SerializeToString()
    with open_channel(daemon.tcp) as channel:
        call = channel.unary_unary("/opd.v1.Dispatcher/Call")
        with pytest.raises(grpc.RpcError) as caught:
            call(request, 60)
        assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
    with open_channel(daemon.tcp) as channel:
        assert channel.unary_unary("/opd.v1.Dispatcher/Call")(request, 60, bearer(daemon.tcp))


def test_a_sessions_token_is_of_no_use_to_another_user(daemon):
    owner, guest = daemon.connect(GrpcPeer), daemon.connect_tcp(GrpcPeer)
    owner.ask("put", id=1, tensor=[1, 2])
    with refused(Code.UNAVAILABLE, "unknown"):
        guest.unary("get", owner.welcome.token, id=1)
    guest.ask("put", id=1, tensor=[3])
    assert values([daemon.connect_tcp(GrpcPeer).unary("get", guest.welcome.token, id=1)]) == [3]


def test_a_close_cancels_the_clients_work(daemon):
    peer, host = daemon.connect_tcp(), daemon.connect_tcp()
    define(host, "demo::wait(Tensor x) -> Tensor")
    begin(peer, host, "demo::wait", [1.0])
    send_endless_call(peer, stream=1)
    peer.close()
    await_stats(host, connections=1, frames=0, tensor_bytes=0)


@pytest.mark.edge("max_greeting")
def test_the_greeting_has_so_many_bytes(start):
    size = len(msgpack.packb(authenticate("x" * 32)))
    daemon = start("--max-greeting", size, tcp=True)
    assert daemon.connect_tcp().ask("info")["limits"]["max_greeting"] == size
    peer = stranger(daemon)
    peer.send_message([0, 1000, *authenticate(daemon.tcp.token)[2:]])
    assert peer.next_reply()[2][0] == Code.UNAUTHENTICATED
    peer.await_close()


def test_http2_without_a_token_has_no_more(daemon):
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\x04\0\0\0\0\0"
    ping = b"\0\0\x08\x06\0\0\0\0\0" + b"pingping"
    with socket.create_connection((daemon.tcp.host, daemon.tcp.port), 60) as raw:
        raw.sendall(preface + ping * 900)
        said = b"".join(iter(lambda: raw.recv(1 << 16), b""))
    assert said.count(b"pingping") == (8192 - len(preface)) // len(ping)
    assert b"--max-greeting" in said


def test_a_stranger_has_few_calls_open(start):
    daemon = start("--greeting-timeout", 3_600_000, tcp=True)
    with Frames(daemon.tcp) as http2:
        for stream in range(1, 67, 2):
            http2.open(stream, "Health/Check")
        http2.open(67, "Health/Check", bytes(5), bearer(daemon.tcp))
        http2.open(69, "Health/Check", bytes(5))
        assert http2.status(67) == http2.status(69) == 0
        assert http2.headers[65]["grpc-status"] == str(Code.RESOURCE_EXHAUSTED.value)
        assert "--max-greeting" in http2.headers[65]["grpc-message"]
        assert not http2.headers[63]


def test_a_call_is_one_guess_at_the_token(daemon):
    guesses = [("authorization", "Bearer " + "x" * 32), *bearer(daemon.tcp)]
    with Frames(daemon.tcp) as http2:
        http2.open(1, "Dispatcher/Info", bytes(5), guesses)
        assert http2.status(1) == Code.UNAUTHENTICATED


@pytest.mark.edge("greeting_timeout")
def test_the_greeting_has_so_much_time(start):
    daemon = start("--greeting-timeout", 400, tcp=True)
    known, silent, slow = daemon.connect_tcp(), stranger(daemon), stranger(daemon)
    slow.send_bytes(b"\x94")
    assert_turned_away(silent, Code.UNAUTHENTICATED, "--greeting-timeout")
    assert_turned_away(slow, Code.UNAUTHENTICATED, "--greeting-timeout")
    assert known.ask("info")["role"] == "guest"


@pytest.mark.edge("max_strangers")
def test_strangers_keep_nobody_out(start):
    daemon = start(
        "--max-strangers", 3, "--max-connections", 2, "--greeting-timeout", 60000, tcp=True
    )
    owner = daemon.connect()
    await_stats(owner, connections=1)
    strangers = [stranger(daemon) for _ in range(8)]
    guest = daemon.connect_tcp()
    for oldest in strangers[:6]:
        assert_turned_away(oldest, Code.RESOURCE_EXHAUSTED, "--max-strangers")
    assert owner.ask("stats")["connections"] == 2
    with refused(Code.RESOURCE_EXHAUSTED, "--max-connections"):
        strangers[6].ask("authenticate", token=daemon.tcp.token)
    guest.close()
    await_stats(owner, connections=1)
    assert strangers[7].ask("authenticate", token=daemon.tcp.token) is None
    stranger(daemon)
    daemon.stop()


def test_a_killed_daemons_port_is_free_at_once(start):
    first = start(tcp=True)
    port = first.tcp.port
    first.connect_tcp()
    first.kill()
    assert start(tcp=str(port)).connect_tcp().ask("info")["tcp"] == f"127.0.0.1:{port}"


def fail_to_start(folder, *flags):
    command = [build_folder() / "opd", "--socket", folder / "s", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert not (folder / "s").exists()
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tcp 0", "--tcp needs --token-file"),
        ("--token-file t", "--token-file needs --tcp"),
        ("--tcp 0 --tcp 0", "--tcp: the daemon takes one address"),
        *[(f"--tcp {bad}", "--tcp: expected") for bad in ("65536", ":80", "::1:80", "localhost")],
        ("--tcp [nowhere]:80", "--tcp: the host 'nowhere'"),
        ("--group no-such-group", "--group: no group is called 'no-such-group'"),
        ("--allow watch,all", "--allow: expected override, watch or replace, got 'all'"),
    ],
)
def test_a_bad_flag_is_named(folder, flags, words):
    status, said = fail_to_start(folder, *flags.split())
    assert status == 2
    assert words in said


def test_a_port_in_use_is_named(folder, daemon):
    status, said = fail_to_start(
        folder, "--tcp", daemon.tcp.port, "--token-file", daemon.token_file
    )
    assert status == 1
    assert f"--tcp: cannot listen on {daemon.tcp.target}" in said


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b" \r\n", "empty"),
        (TOKEN[:15], "16 to 1024 characters, not 15"),
        (TOKEN * 64 + b"0", "not 1025"),
        (TOKEN * 1000, "longer than"),
        (TOKEN + b"\n" + TOKEN, "more than one line"),
        (TOKEN + b" #", "character 17"),
        (TOKEN + "é".encode(), "character 17"),
        (TOKEN.decode().encode("utf-16"), "UTF-16"),
    ],
    ids=range(9),
)
def test_a_bad_token_file_is_named_and_not_quoted(folder, content, cause):
    if content is not None:
        (folder / "token").write_bytes(content)
    status, said = fail_to_start(folder, "--tcp", 0, "--token-file", folder / "token")
    assert status == 1
    assert f"the token file {folder}/token: " in said
    assert cause in said
    assert "0123456789" not in said


@pytest.mark.parametrize("token", [TOKEN, TOKEN * 64], ids=["shortest", "longest"])
def test_a_token_file_as_windows_saves_it(start, folder, token):
    (folder / "token").write_bytes(b"\xef\xbb\xbf " + token + b"\t\r\n\r\n")
    daemon = start("--token-file", folder / "token", "--tcp", 0)
    daemon.token_file.write_bytes(token)
    assert daemon.connect_tcp().ask("info")["role"] == "guest"
