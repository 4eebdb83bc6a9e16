"""The daemon under a service manager: inherited sockets, notifications, and the units."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import pytest

from harness import Code, Daemon, Peer
from harness.daemon import bare_environment
from harness.peer import PATIENCE, Tcp
from support import check_serves, refused, send_endless_call


@pytest.fixture
def manager(folder):
    """The socket for NOTIFY_SOCKET."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notified:
        notified.bind(str(folder / "notify"))
        notified.settimeout(PATIENCE)
        yield notified


@pytest.fixture
def listener(folder):
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listening:
        yield listening


@pytest.fixture
def launch(build, folder, manager):
    """Starts a daemon that inherits one socket which, as under systemd, outlives it."""
    script = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null'
    env = bare_environment() | {"NOTIFY_SOCKET": manager.getsockname()}
    with contextlib.ExitStack() as stack:

        def launch_one(inherited, *flags):
            process = subprocess.Popen(
                ["sh", "-c", script, "sh", build / "opd", *flags],
                stdin=inherited,
                stderr=subprocess.PIPE,
                text=True,
                env=env | {"XDG_RUNTIME_DIR": str(folder)},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield launch_one


def test_activation_on_unix_and_tcp_sockets(folder):
    (folder / "token").write_text("t" * 16)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The harness's first connection is what starts the daemon.
    activate = ["systemd-socket-activate", "-l", f"127.0.0.1:{port}", "-l", folder / "s"]
    activate += [f"-EXDG_RUNTIME_DIR={folder}", f"-EOPD_TOKEN_FILE={folder}/token"]
    activate += [f"-E{name}" for name in os.environ if name.endswith("SAN_OPTIONS")]
    options = {"wrapper": activate, "socket": folder / "s", "pass_socket": False}
    with Daemon("--group", os.getgid(), **options) as daemon:
        guest = daemon.connect_tcp(at=Tcp("127.0.0.1", port, "t" * 16))
        check_serves(daemon.connect(), guest)
        assert guest.ask("info")["tcp"] == f"127.0.0.1:{port}"
        with refused(Code.UNAUTHENTICATED):
            daemon.connect_tcp(at=Tcp("127.0.0.1", port, "u" * 16)).ask("info")
    assert sorted(path.name for path in folder.iterdir()) == ["s", "token"]


def test_connections_made_during_a_restart_go_to_the_next_daemon(launch, listener, manager, folder):
    before = (folder / "s").stat()
    first = launch(listener, "--stop-timeout=60000")
    assert manager.recv(99) == b"READY=1"
    with Peer(folder / "s") as busy:
        send_endless_call(busy, stream=1)
        busy.ask("info")
        first.terminate()
        assert manager.recv(99) == b"STOPPING=1\nEXTEND_TIMEOUT_USEC=65000000"
        early = Peer(folder / "s")
        request = early.send("info")
    assert first.wait(PATIENCE) == 0
    with early, Peer(folder / "s") as late:
        second = launch(listener)
        assert early.result(request)["threads"]
        check_serves(early, late)
    second.terminate()
    assert second.wait(PATIENCE) == 0
    assert (folder / "s").stat() == before


def test_what_cannot_be_served_stops_the_daemon_before_it_is_ready(launch, listener, manager):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unbound,
    ):
        for inherited, flags, named in [
            (tcp, [], "--token-file"),
            (unbound, [], "LISTEN_FDS: descriptor 3"),
            (subprocess.DEVNULL, [], "LISTEN_FDS: descriptor 3"),
            (listener, ["--model", "m=/absent"], "--model m=/absent"),
        ]:
            process = launch(inherited, *flags)
            said = process.communicate(timeout=PATIENCE)[1]
            assert process.returncode in (1, 2) and named in said and "event=ready" not in said
    manager.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.recv(99)


def test_the_watchdog_is_fed_while_an_operator_runs(start, manager):
    daemon = start(env={"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "6000"})
    assert manager.recv(99) == b"READY=1"
    send_endless_call(peer := daemon.connect(), stream=1)
    peer.ask("info")
    assert {manager.recv(99) for _ in range(30)} == {b"WATCHDOG=1"}


def test_what_was_meant_for_another_process_is_ignored(start):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("")  # the kernel picks an abstract name
        manager.settimeout(PATIENCE)
        env = {"LISTEN_PID": "1", "LISTEN_FDS": "1", "WATCHDOG_PID": "1", "WATCHDOG_USEC": "1"}
        daemon = start(env=env | {"NOTIFY_SOCKET": "@" + manager.getsockname()[1:].decode()})
        daemon.stop(signal.SIGINT)
        assert [manager.recv(99).split()[0] for _ in range(2)] == [b"READY=1", b"STOPPING=1"]


@pytest.mark.parametrize("scope", ["system", "user"])
def test_the_installed_units_verify(prefix, folder, scope):
    units = shutil.copytree(prefix / "lib/systemd" / scope, folder / "units")
    service = units / "opd.service"
    service.write_text(service.read_text().replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    command = ["systemd-analyze", f"--{scope}", "verify", "--man=no", *units.iterdir()]
    env = os.environ | {"XDG_RUNTIME_DIR": str(folder)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "opd." not in done.stderr, done.stderr


def test_the_accounts_that_the_units_name_are_made(prefix, folder):
    (folder / "etc").mkdir()
    command = [
        "systemd-sysusers",
        "--dry-run",
        "--root",
        folder,
        prefix / "lib/sysusers.d/opd.conf",
    ]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "user 'opd'" in said and "group 'opd-guests'" in said
