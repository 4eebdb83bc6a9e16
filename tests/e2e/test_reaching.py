"""Every client reaches the daemon by the same rules: over TCP, with a token, knowing whose the
daemon is, and until it has stopped."""

import contextlib
import json
import os
import pwd
import signal
import socket
import subprocess

import numpy as np
import pytest

import opd
from harness import Code, Daemon, array, build_folder, tensor
from harness.agents import LANGUAGES, agent_command
from harness.peer import PATIENCE
from support import begin, define, refused, values

TOKEN = "s3cret-%41\"'\\-0123456789"
LARGE = 1_200_001  # 4.8 MB, which is past this daemon's limit on a message

each_language = pytest.mark.parametrize("language", LANGUAGES)


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("token") / "token"
    path.write_text(TOKEN + "\n")
    path.chmod(0o600)
    return path


@pytest.fixture(autouse=True)
def environment(monkeypatch, token_file):
    monkeypatch.setenv("OPD_TOKEN_FILE", str(token_file))
    monkeypatch.delenv("OPD_DAEMON_USER", raising=False)


def address_of(daemon):
    return "tcp://127.0.0.1:" + daemon.connect().ask("info")["tcp"].rpartition(":")[2]


@pytest.fixture(scope="module")
def address(token_file):
    with Daemon("--tcp", 0, "--token-file", token_file, "--max-message", "4M") as daemon:
        yield address_of(daemon)


@contextlib.contextmanager
def running(command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def hosting(language, address):
    with running(agent_command(language, address, "host")) as host:
        assert host.stdout.readline() == "ready\n", host.communicate()
        yield host


def call(language, address, op="aten::neg", count=3):
    """What an agent prints. Python's is slow to start, so this process stands in for it."""
    if language != "python":
        command = agent_command(language, address, "call", op, count)
        return subprocess.check_output(command, text=True, timeout=PATIENCE).strip()
    try:
        with opd.connect(address) as c:
            result = c.call(op, np.arange(1, count + 1, dtype="float32")).numpy()
            return f"ok {result[0]:.0f} {result[-1]:.0f}"
    except opd.Error as error:
        return f"error {error.code} {error}"


def opctl(*words):
    command = [build_folder() / "opctl", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def assert_error(output, code, text):
    assert output.startswith(f"error {code:d} ") and text in output, output
    assert "s3cret" not in output


# TCP


@each_language
def test_a_large_tensor_goes_to_a_hosted_kernel_and_back(address, language):
    with hosting(language, address):
        assert call(language, address, f"{language}::twice", LARGE) == f"ok 2 {2 * LARGE}"


def test_python_loads_a_program_and_shares_no_memory(address):
    text = """program(Tensor x) -> Tensor
      %w = weight "w"
      %y = call aten::mul.Tensor(%x, %w)
      return %y"""
    weight = np.arange(LARGE, dtype="float32")
    with opd.connect(address) as c:
        program = c.load(text, tensors={"w": weight})
        assert np.array_equal(program(np.float32([2])).numpy(), 2 * weight)
        with pytest.raises(opd.FailedPrecondition, match="over TCP"):
            c.shared_array(4)
        assert "s3cret" not in repr(c) + repr(vars(c)) + repr(vars(c._connection))


def test_opctl_hosts_and_calls(address, token_file, monkeypatch):
    monkeypatch.delenv("OPD_TOKEN_FILE")
    place = ["--socket", address, "--token-file", token_file]
    library = build_folder() / "examples/librotary.so"
    with running([build_folder() / "opctl", "host", *place, library]) as host:
        assert host.stdout.readline() == "serving\n"
        assert "rotary" in opctl("ops", "rotary", *place).stdout


@pytest.mark.parametrize("transport", ["socket", "grpc"])
def test_bench_shows_its_token_on_both_wires(address, transport, tmp_path):
    words = ["bench", "--socket", address, "--transport", transport, "--op", "add", "--json"]
    done = opctl(*words, "--clients", 2, "--duration", 0.05, "--max-errors", 0)
    assert done.returncode == 0, done.stderr
    assert "s3cret" not in json.dumps(json.loads(done.stdout))
    (tmp_path / "wrong").write_text("s3cret" * 3)
    done = opctl(*words, "--token-file", tmp_path / "wrong")
    assert done.returncode == 1 and "token" in done.stderr and "s3cret" not in done.stderr


def test_bench_has_no_ring_over_tcp(address):
    done = opctl("bench", "--socket", address, "--transport", "ring", "--op", "add")
    assert done.returncode == 1 and "TCP cannot carry" in done.stderr


@each_language
def test_an_address_needs_a_host_and_a_port(language):
    for rest in "127.0.0.1", "127.0.0.1:0", "127.0.0.1:65536", "s3cret@127.0.0.1:1/":
        assert_error(call(language, f"tcp://{rest}"), Code.INVALID_ARGUMENT, "tcp://HOST:PORT")


@each_language
def test_a_port_with_no_daemon(language):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        assert_error(call(language, address), Code.UNAVAILABLE, address)


# The token

REFUSED_FILES = {
    b" \r\n": "it is empty",
    TOKEN.encode("utf-16"): "UTF-16",
    f"{TOKEN}\n{TOKEN}".encode(): "more than one line",
    f"s3cret {TOKEN}".encode(): "character 7 ",
    TOKEN.encode() + b"\xa0": f"character {len(TOKEN) + 1} ",
    b"s3cret".ljust(15, b"x"): "not 15",
    b"s3cret".ljust(1025, b"x"): "not 1025",
    TOKEN.encode().ljust(4097): "longer than 4096",
}


@each_language
def test_token_files_are_read_alike(address, language, tmp_path, monkeypatch):
    path = tmp_path / "token"
    monkeypatch.setenv("OPD_TOKEN_FILE", str(path))
    assert_error(call(language, address), Code.INVALID_ARGUMENT, f"the token file {path}")
    for content, cause in REFUSED_FILES.items():
        path.write_bytes(content)
        assert_error(call(language, address), Code.INVALID_ARGUMENT, cause)
    path.write_bytes(f"\ufeff \t{TOKEN}\r\n\r\n".encode())
    assert call(language, address) == "ok -1 -3"
    for length in 16, 1024:
        path.write_bytes(b"s3cret".ljust(length, b"x"))
        assert_error(call(language, address), Code.UNAUTHENTICATED, "token")
    monkeypatch.delenv("OPD_TOKEN_FILE")
    assert_error(call(language, address), Code.UNAUTHENTICATED, "OPD_TOKEN_FILE")


# Users


@each_language
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a client as another user")
def test_a_refused_user_is_told_why(start, folder, language):
    daemon = start(socket=folder / "opd.sock")
    folder.chmod(0o755)
    nobody = pwd.getpwnam("nobody")

    def call_as_nobody():
        if language == "python":
            os.seteuid(nobody.pw_uid)
            try:
                return call(language, daemon.socket)
            finally:
                os.seteuid(0)
        command = agent_command(language, daemon.socket, "call", "aten::neg", 1)
        done = subprocess.run(command, user=nobody.pw_uid, capture_output=True, text=True)
        if not done.stdout:
            pytest.skip(f"another user cannot run the agent: {done.stderr[:100]}")
        return done.stdout

    for mode in 0o600, 0o666:
        daemon.socket.chmod(mode)
        assert_error(call_as_nobody(), Code.PERMISSION_DENIED, "--group")


# Listeners that are no daemon of ours


@pytest.fixture
def listener(folder):
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(folder / "other.sock"))
        yield bound


@each_language
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can listen as another user")
def test_another_users_daemon_is_sent_nothing_unless_it_is_named(language, listener, monkeypatch):
    nobody, path = pwd.getpwnam("nobody").pw_uid, listener.getsockname()
    os.chown(path, nobody, -1)
    os.seteuid(nobody)
    try:
        listener.listen()
    finally:
        os.seteuid(0)
    listener.settimeout(0)
    for user in "", "no-such-user":
        monkeypatch.setenv("OPD_DAEMON_USER", user)
        assert_error(call(language, path), Code.PERMISSION_DENIED, "OPD_DAEMON_USER")
        with contextlib.suppress(BlockingIOError), listener.accept()[0] as accepted:
            assert accepted.recv(1) == b""
    listener.settimeout(PATIENCE)
    for user in "nobody", str(nobody):
        monkeypatch.setenv("OPD_DAEMON_USER", user)
        command = agent_command(language, path, "call", "aten::neg", 1)
        with running(command), listener.accept()[0] as accepted:
            assert accepted.recv(1)


def test_python_gives_up_on_a_silent_daemon_and_on_a_full_backlog(listener):
    listener.listen(0)
    for _ in range(2):
        with pytest.raises(opd.Unavailable, match="does not answer"):
            opd.connect(listener.getsockname(), timeout=0.05)


# Stopping


@each_language
def test_a_call_and_its_kernel_outlast_the_notice_of_a_stop(daemon, language):
    stuck, peer = daemon.connect(), daemon.connect()
    define(stuck, "stuck::relay(Tensor x, str path) -> Tensor")
    words = ["call", f"{language}::relay", 1, "stuck"]
    with (
        hosting(language, daemon.socket) as host,
        running(agent_command(language, daemon.socket, *words)) as caller,
    ):
        first = stuck.next_invoke()
        request, second = begin(peer, stuck, f"{language}::relay", tensor([1.0]), "stuck")
        daemon.process.send_signal(signal.SIGTERM)
        with refused(Code.UNAVAILABLE):
            while True:
                peer.ask("info", stream=1)
        large = np.arange(LARGE, dtype="float32")
        (doubled,) = second.call(f"{language}::twice", tensor(large))
        assert np.array_equal(array(doubled), 2 * large)
        second.reply([tensor([7.0])])
        assert values(peer.result(request)) == [7]
        first.fail([Code.ALREADY_EXISTS, "as planned"])
        assert_error(caller.communicate(timeout=PATIENCE)[0], Code.ALREADY_EXISTS, "as planned")
        assert daemon.process.wait(PATIENCE) == 0
        host.communicate(timeout=PATIENCE)
        assert host.returncode == 0


def test_serving_ends_once_the_daemon_has_stopped(daemon):
    library = build_folder() / "examples/librotary.so"
    with (
        running([build_folder() / "opctl", "host", "--socket", daemon.socket, library]) as host,
        opd.connect(daemon.socket) as c,
    ):
        assert host.stdout.readline() == "serving\n"
        daemon.stop()
        for use in c.serve_forever, c.info:
            with pytest.raises(opd.Unavailable, match="has stopped"):
                use()
        assert "has stopped" in host.communicate(timeout=PATIENCE)[1] and host.returncode == 1
