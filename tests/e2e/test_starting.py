"""Flags, sockets and signals. Every path, even a default one, is in the test's own folder."""

import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest

from harness import Peer
from support import ROOT, begin, define, send_endless_call, values


@pytest.fixture
def env(folder, monkeypatch):
    monkeypatch.delenv("OPD_SOCKET", raising=False)
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    return {"TMPDIR": str(folder)}


@pytest.fixture
def run(build, env):
    """Runs a daemon that is expected to exit by itself."""
    return lambda *flags: subprocess.run(
        [build / "opd", *flags], env=os.environ | env, capture_output=True, text=True, timeout=20
    )


def assert_fails(process, *words):
    assert process.returncode in (1, 2)
    assert "Sanitizer" not in process.stderr
    for word in words:
        assert word in process.stderr


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_starting_daemon_with_status_0(build, folder, by):
    os.mkfifo(folder / "token")
    flags = ["--socket", folder / "s", "--tcp", "0", "--token-file", folder / "token"]
    with subprocess.Popen([build / "opd", *flags]) as daemon, (folder / "token").open("w"):
        daemon.send_signal(by)
        assert daemon.wait(20) == 0


@pytest.mark.parametrize("by", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_busy_daemon_with_status_0_and_removes_its_socket(start, folder, by):
    daemon = start("--stop-timeout", 20, socket=folder / "s")
    peer, host = daemon.connect(), daemon.connect()
    peer.ask("put", id=1, tensor=[1.0])
    define(host, "t::f(Tensor x) -> Tensor")
    send_endless_call(peer, stream=1)
    begin(peer, host, "t::f", {"id": 1})
    peer.send("info")
    host.send_bytes(b"\x94\x00")
    daemon.stop(by)
    assert daemon.process.returncode == 0
    assert not daemon.socket.exists()


def test_the_socket_is_private_whatever_the_umask(start):
    daemon = start(wrapper=["sh", "-c", 'umask 0 && exec "$@"', "sh"])
    assert mode(daemon.socket) == 0o600


def test_a_stale_socket_is_replaced(start, folder):
    start(socket=folder / "s").kill()
    assert (folder / "s").is_socket()
    assert values(start(socket=folder / "s").connect().call("neg", [1])) == [-1]


def test_a_live_daemons_socket_is_left_alone(daemon, peer, run):
    peer.ask("put", id=1, tensor=[1])
    assert_fails(run("--socket", daemon.socket), str(daemon.socket))
    assert daemon.connect().ask("stats")["handles"] == 1


def test_another_programs_live_socket_is_left_alone(run, folder):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "s"))
        listener.listen()
        before = (folder / "s").stat().st_ino
        assert_fails(run("--socket", folder / "s"), str(folder / "s"))
        assert (folder / "s").stat().st_ino == before


def test_a_file_that_is_no_socket_is_left_alone(run, folder):
    (folder / "notes").write_text("precious")
    assert_fails(run("--socket", folder / "notes"), "notes")
    assert (folder / "notes").read_text() == "precious"


def test_a_path_that_cannot_be_a_socket_is_refused_and_leaves_nothing(run, folder):
    assert_fails(run("--socket", folder / ("s" * 120)), "long")
    assert_fails(run("--socket", folder / "absent" / "s"), "absent")
    assert list(folder.iterdir()) == []


def test_the_flag_comes_before_the_environment(start, folder, env):
    start(socket=folder / "flag", env=env | {"OPD_SOCKET": str(folder / "variable")})
    assert not (folder / "variable").exists()


def test_opd_socket_comes_before_the_runtime_folder(start, folder, env):
    env |= {"OPD_SOCKET": str(folder / "s"), "XDG_RUNTIME_DIR": str(folder)}
    start(socket=folder / "s", pass_socket=False, env=env)
    assert not (folder / "opd.sock").exists()


def test_the_runtime_folder_comes_before_the_temporary_one(start, folder, env):
    start(socket=folder / "opd.sock", pass_socket=False, env=env | {"XDG_RUNTIME_DIR": str(folder)})
    assert not (folder / f"opd-{os.getuid()}").exists()


def test_the_last_resort_is_a_private_temporary_folder(start, folder, env):
    private = folder / f"opd-{os.getuid()}"
    start(socket=private / "opd.sock", pass_socket=False, env=env)
    assert mode(private) == 0o700


@pytest.mark.parametrize("flaw", ["open to others", "a link"])
def test_a_temporary_folder_that_is_not_private_is_refused(run, folder, flaw):
    private = folder / f"opd-{os.getuid()}"
    if flaw == "a link":
        (folder / "elsewhere").mkdir(0o700)
        private.symlink_to("elsewhere")
    else:
        private.mkdir()
        private.chmod(0o777)
    assert_fails(run(), str(private))


@pytest.mark.parametrize(
    "flags",
    [
        ["--thread-count", "2"],
        ["--threads"],
        ["--threads", "-1"],
        ["--threads", "two"],
        ["--threads", "9999999999999"],
        ["--cpu-capability", "avx9"],
        ["--poll-us", "-1"],
        ["--poll-us", "1000001"],
        ["--max-memory", "-5"],
        ["--max-memory", "1e99"],
        ["--kernel-timeout", ""],
        ["stray"],
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_named(run, flags):
    assert_fails(run(*flags), flags[0].lstrip("-").removeprefix("cpu-"))


def test_info_reports_the_flags(start, run):
    lowest = (
        run("--cpu-capability", "none").stderr.partition("supports: ")[2].split()[0].strip(',"')
    )
    flags = ["--threads", 3, "--cpu-capability", lowest, "--max-memory", 1 << 30]
    info = start(*flags, "--kernel-timeout", 1234).connect().ask("info")
    assert (info["threads"], info["cpu_capability"]) == (3, lowest)
    assert (info["limits"]["max_memory"], info["limits"]["kernel_timeout"]) == (1 << 30, 1234)


def test_help_and_info_agree_on_the_limits_and_the_version(peer, run):
    info = peer.ask("info")
    names = re.findall(r"^  (?:--)?([a-z_-]+)", run("--help").stdout, re.MULTILINE)
    assert set(info["limits"]) <= {name.replace("-", "_") for name in names}
    assert info["version"] in run("--version").stdout
    assert "protocol" in info


def test_the_default_limits_are_as_promised(peer):
    limits = peer.ask("info")["limits"]
    assert limits["kernel_timeout"] == 30_000
    assert limits["max_message"] >= 256 << 20 >= limits["max_unread"]
    assert limits["max_pending"] >= 1024
    assert 0 < limits["max_memory"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_the_default_capability_is_the_best_that_the_cpu_has(peer):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    ladder = {
        "avx2": {"avx2", "fma", "f16c"},
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
        "avx512_bf16": {"avx512_bf16"},
    }
    best = [name for name, needs in ladder.items() if needs <= flags][-1:] or ["portable", "neon"]
    assert peer.ask("info")["cpu_capability"] in best


def test_the_default_thread_count_respects_affinity(start):
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    assert start(wrapper=one_cpu).connect().ask("info")["threads"] == 1


def test_the_daemon_never_speaks_first(daemon):
    with Peer(daemon.socket) as silent:
        silent.half_close()
        silent.socket.settimeout(20)
        assert silent.socket.recv(1) == b""


MODEL = ROOT / "tests/fixtures/version1.safetensors"


def test_a_model_is_published_at_start_up(start, tmp_path):
    (tmp_path / "a=b").write_bytes(MODEL.read_bytes())
    peer = start("--model", f"one={MODEL}", "--model", f"two={tmp_path}/a=b").connect()
    listed = [(program["name"], program["published"]) for program in peer.ask("programs")]
    assert listed == [("one", True), ("two", True)]
    assert peer.ask("disassemble", name="two") == MODEL.with_suffix(".txt").read_text()
    for name in ("one", "two"):
        peer.ask("unload", name=name)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("m={}/missing", "No such file"),
        ("m={}/cut", "cut short"),
        ("m={}/empty", "too short"),
        ("m={}", "not a regular file"),
        ("m={}/pipe", "not a regular file"),
        ("my-model={}/missing", "expected a name"),
        ("={}/good", "expected a name"),
        ("first={}/good", "already called 'first'"),
        ("{}/good", "NAME=PATH"),
    ],
)
def test_a_model_that_cannot_be_published_stops_start_up(run, folder, tmp_path, flag, cause):
    whole = MODEL.read_bytes()
    for name, content in {"good": whole, "cut": whole[:-1], "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    flag = flag.format(tmp_path)
    process = run("--socket", folder / "s", "--model", f"first={MODEL}", "--model", flag)
    assert_fails(process, flag, cause)
    assert not (folder / "s").exists()
