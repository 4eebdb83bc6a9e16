"""The set-up of docs/replicas.md, with a real HAProxy."""

import contextlib
import json
import os
import re
import socket
import subprocess
from collections import Counter
from dataclasses import replace

import grpc
import numpy as np
import pytest

from harness import Code, tensor
from harness.agents import agent_command
from harness.grpc_peer import GrpcPeer
from harness.haproxy import CONFIGS, NAME, make_certificate
from harness.peer import PATIENCE
from harness.replicas import CONFIG, Caller, Replicas, await_true, restart_under_load
from support import ROOT, blocks, define, endless_call, held, refused, values


@pytest.fixture
def replicas():
    with Replicas() as started:
        yield started


@pytest.fixture
def connect(replicas):
    def connect_one(at=replicas.at):
        peer = GrpcPeer(at)
        replicas.callback(peer.close)
        return peer

    return connect_one


def home(replicas, peer):
    return replicas.daemons[int(peer.welcome.token[1]) - 1]


def put(peer, elements):
    peer.ask("put", id=1, tensor=tensor(elements))
    return 1


def test_the_docs_first_commands_work_when_pasted(build, tmp_path):
    (tmp_path / "docker").symlink_to(CONFIGS)
    (tmp_path / "minilm.safetensors").symlink_to(ROOT / "tests/fixtures/linear.safetensors")
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = " ".join(str(each.getsockname()[1]) for each in free)
    pasted = re.sub(r"740(\$n|\d)", r"${ports[\1]}", blocks("replicas.md", "sh")[0].rstrip())
    script = f"""
        ports=({ports})
        trap 'kill $(jobs -p) $(cat haproxy.pid); wait' EXIT
        {pasted} --duration 50ms --json >report
    """
    env = {**os.environ, "PATH": f"{build}:{os.environ['PATH']}"}
    subprocess.run(["timeout", "60", "bash", "-ec", script], cwd=tmp_path, env=env, check=True)
    assert json.loads((tmp_path / "report").read_text())["errors"] == 0


def test_calls_of_one_connection_go_to_the_least_loaded(replicas, connect):
    caller = replicas.caller()
    spread = Counter(caller.replica() for _ in range(40))
    assert min(spread[port] for port in replicas.ports) >= 10
    sessions = [connect() for _ in range(6)]
    busy = home(replicas, sessions[0])
    for peer in sessions:
        if home(replicas, peer) is not busy:
            peer.close()
    await_true(lambda: all(caller.replica() != busy.tcp.port for _ in range(10)))


def test_a_token_finds_its_session_from_any_connection_and_any_proxy(replicas, connect):
    peers = [connect(), connect()]
    assert {peer.welcome.token[:3] for peer in peers} == {"r1/", "r2/"}
    others = connect(), connect(replicas.add_proxy())
    for number, peer in enumerate(peers):
        handle = put(peer, [number])
        for other in others * 3:
            assert values([other.unary("get", peer.welcome.token, id=handle)]) == [number]
    secret = peers[0].welcome.token[3:]
    for token in "r1/" + "0" * 32, "r9/" + "0" * 32, "r1/x" + secret, "r1/", "junk":
        with refused(Code.UNAVAILABLE, "opd-session"):
            others[0].unary("info", token)


def test_a_replica_name_is_checked(daemon):
    channel = daemon.connect(GrpcPeer).channel
    info = channel.unary_unary("/opd.v1.Dispatcher/Info")
    assert info(b"", PATIENCE, [("opd-replica", "aZ0-_.:" * 9)])
    for name in "a" * 64, "a/b", "a b":
        with pytest.raises(grpc.RpcError, match="opd-replica: expected"):
            info(b"", PATIENCE, [("opd-replica", name)])


def test_a_wrong_token_is_refused_and_harms_no_other_client(replicas):
    right = replicas.caller()
    for token in None, "x" * 32:
        wrong = Caller(replace(replicas.at, token=token))
        with wrong.channel:
            for size in 1, 100, 1, 100:
                assert right.model([1.0]) == [2]
                with pytest.raises(grpc.RpcError) as caught:
                    wrong.model(np.ones(size, np.float32))
                assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
            with pytest.raises(grpc.RpcError):
                wrong.model(np.ones(1 << 18, np.float32))
    assert {right.replica() for _ in range(10)} == set(replicas.ports)


def test_a_client_that_leaves_takes_its_work_and_its_handles_along(replicas, connect):
    owners = [daemon.connect() for daemon in replicas.daemons.values()]

    def holding():
        return sum(owner.ask("stats")["tensor_bytes"] for owner in owners)

    peer, idle = connect(), holding()
    call = peer.begin_unary("call", **endless_call())
    await_true(lambda: holding() > idle)
    call.cancel()
    await_true(lambda: holding() == idle)
    put(peer, [1])
    peer.close()
    await_true(lambda: holding() == idle)


def test_the_go_package_and_opctl_bench_work_through_it(replicas, build):
    token_file = replicas.daemons[0].token_file
    env = {**os.environ, "OPD_TOKEN_FILE": str(token_file), "OPD_SOCKET": str(replicas.at)}

    def run(*command):
        return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE)

    output = run(*agent_command("go", replicas.at, "call", "program::model", 1 << 20))
    assert output.split() == ["ok", "2", str(2 << 20)]
    options = "--op program::model --transport grpc --clients 4 --duration 100ms --json"
    report = json.loads(run(build / "opctl", "bench", *options.split()))
    assert report["errors"] == 0


def test_tls_is_the_one_line_that_the_docs_give(replicas, tmp_path):
    (line,) = [block for block in blocks("replicas.md", "haproxy") if "ssl" in block]
    config = tmp_path / CONFIG
    config.write_text(re.sub(r"bind .*\n", line, (CONFIGS / CONFIG).read_text()))
    certificate = make_certificate(tmp_path, "server")
    at = replicas.add_proxy(config, OPD_TLS_CERTIFICATE=certificate)
    options = [("grpc.ssl_target_name_override", NAME), ("grpc.enable_http_proxy", 0)]
    trust = grpc.ssl_channel_credentials(certificate.read_bytes())
    with GrpcPeer(at, grpc.secure_channel(at.target, trust, options)) as peer:
        assert values(peer.call("program::model", [1.0])) == [2]


def test_sigterm_under_load_loses_no_stateless_call(replicas):
    assert set(restart_under_load(replicas, stops=2, calls_between=30)) == {"right"}


def test_sigterm_lets_a_sessions_call_finish_and_then_ends_it(replicas, connect):
    peer, other = connect(), connect()
    leaving, handle = home(replicas, peer), put(other, [5])
    host = leaving.connect()
    define(host, "t::f(Tensor x) -> Tensor")
    request = peer.send("call", op="t::f", args=[[1.0]])
    invoke = host.next_invoke()
    leaving.process.terminate()
    host.await_stopping()
    caller = replicas.caller()
    assert {caller.replica() for _ in range(10)} == {home(replicas, other).tcp.port}
    invoke.reply([tensor([3.0])])
    assert values(peer.result(request)) == [3]
    assert peer.stream.code() == grpc.StatusCode.UNAVAILABLE
    assert leaving.process.wait(PATIENCE) == 0
    with refused(Code.UNAVAILABLE):
        other.unary("info", peer.welcome.token)
    assert held(other, handle) == [5]


def test_sigkill_fails_what_was_running_and_runs_it_nowhere_else(replicas, connect):
    sessions = {home(replicas, peer): peer for peer in (connect(), connect())}
    hosts = {daemon: daemon.connect() for daemon in sessions}
    for host in hosts.values():
        define(host, "t::f(Tensor x) -> Tensor")
    call = connect().begin_unary("call", op="t::f", args=[[1.0]])

    def running():
        return [daemon for daemon, host in hosts.items() if host.ask("stats")["frames"]]

    await_true(running)
    (victim,) = running()
    del hosts[victim]
    victim.process.kill()
    await_true(lambda: call.done() or running())
    assert not running()
    assert call.code() == grpc.StatusCode.UNAVAILABLE
    assert sessions[victim].stream.code() != grpc.StatusCode.OK
    assert all(replicas.caller().model([1.0]) == [2] for _ in range(4))
