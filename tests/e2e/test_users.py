"""Other users on the Unix socket, and that no client makes the daemon open a file."""

import contextlib
import os
import re
import shutil
import stat
import subprocess

import pytest

from harness import Code, Peer, RpcError, build_folder
from harness.grpc_peer import messages
from support import ROOT, define, refused, values

GROUP, OTHER_GROUP, ALICE, BOB = 60001, 60002, 60011, 60012

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@contextlib.contextmanager
def acting_as(uid, gid, groups=()):
    """A connection keeps the credentials that it was made with."""
    before = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(before[0])
        os.setgroups(before[1])


@pytest.fixture
def path(folder):
    folder.chmod(0o777)
    return folder / "opd.sock"


def connect_as(daemon, *credentials):
    with acting_as(*credentials):
        return daemon.connect(Peer)


def assert_turned_away(peer):
    _, _, (code, message), _ = peer.next_reply()
    assert code == Code.PERMISSION_DENIED
    assert "--group" in message
    peer.await_close()


def test_the_socket_is_given_to_the_group(start, path):
    start("--group", os.getegid(), socket=path)
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_gid) == (0o660, os.getegid())


def test_a_group_could_not_reach_the_default_socket(folder):
    command = [build_folder() / "opd", "--group", "root"]
    env = {"XDG_RUNTIME_DIR": str(folder)}
    done = subprocess.run(command, env=env, capture_output=True, timeout=60, check=False)
    assert done.returncode == 2
    assert b"--group needs --socket" in done.stderr


@as_root
def test_another_user_is_refused_whatever_the_files_mode(start, path):
    daemon = start(socket=path)
    with pytest.raises(PermissionError):
        connect_as(daemon, ALICE, GROUP)
    path.chmod(0o666)
    assert_turned_away(connect_as(daemon, ALICE, GROUP))
    assert_turned_away(connect_as(daemon, ALICE, 0))


@as_root
def test_members_are_guests_and_each_is_a_user_apart(start, path):
    daemon = start("--group", GROUP, socket=path)
    alice = connect_as(daemon, ALICE, GROUP)
    bob = connect_as(daemon, BOB, OTHER_GROUP, range(GROUP - 300, GROUP + 1))
    assert [peer.ask("info")["role"] for peer in (alice, bob)] == ["guest", "guest"]
    path.chmod(0o666)
    assert_turned_away(connect_as(daemon, BOB, OTHER_GROUP, [OTHER_GROUP]))

    define(alice, "demo::one(Tensor x) -> Tensor", lambda _: [[1]])
    alice.ask("load", text="program(int x) -> int\nreturn %x", name="same", publish=True)
    alice.ask("create_mode", name="hers")
    again = connect_as(daemon, ALICE, GROUP)
    with alice.serving():
        assert values(again.call("demo::one", [0])) == [1]
    with refused(Code.PERMISSION_DENIED, "--allow override"):
        bob.call("demo::one", [0])
    assert bob.call("program::same", 3) == [3]
    with refused(Code.PERMISSION_DENIED, "--allow replace"):
        bob.ask("unload", name="same")
    for peer, pid in (again, os.getpid()), (bob, 0):
        assert [x["owner"]["pid"] for x in peer.ask("layers") if x["kind"] == "mode"] == [pid]


@as_root
def test_the_daemons_user_and_root_are_owners(start, path):
    opd = shutil.copy(build_folder() / "opd", path.parent)
    wrapper = ["setpriv", f"--reuid={ALICE}", f"--regid={GROUP}", "--clear-groups"]
    daemon = start("--group", GROUP, opd=opd, socket=path, wrapper=wrapper)
    peers = daemon.connect(), connect_as(daemon, ALICE, GROUP), connect_as(daemon, BOB, GROUP)
    assert [peer.ask("info")["role"] for peer in peers] == ["owner", "owner", "guest"]
    command = [*wrapper, opd, "--group", str(OTHER_GROUP), "--socket", path.parent / "second"]
    done = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert done.returncode == 1
    assert b"--group: cannot give" in done.stderr
    assert not (path.parent / "second").exists()


def test_no_request_makes_the_daemon_open_a_path(daemon, peer, folder):
    """Opening a FIFO that has no other end would hang the daemon, and the next request with it."""
    canary = folder / "canary.so"
    os.mkfifo(canary)
    methods = messages().SessionRequest.DESCRIPTOR.oneofs_by_name["body"].fields
    plausible = {"op": "neg", "key": "CPU", "name": "name", "above": "CPU", "id": 1, "size": 1}
    program = f'program() -> Tensor\n%w = weight "{canary}"\nreturn %w'
    tried = 0
    for method in (method for method in methods if method.name != "reply"):
        names = [field.name for field in method.message_type.fields]
        usual = {name: plausible[name] for name in names if name in plausible}
        for name in names:
            for value in str(canary), bytes(canary), [str(canary)], program:
                with contextlib.suppress(RpcError):
                    peer.ask(method.name, **{**usual, name: value})
                tried += 1
    assert tried > 500
    assert peer.ask("info")["role"] == "owner"
    daemon.stop()


def test_only_start_up_can_open_a_file_or_load_code():
    """The files that do either, with what for. A new one must be kept out of clients' reach too."""
    known = {
        "proto/impls.c",  # --load
        "proto/token.c",  # --token-file
        "server/base/machine.c",  # the cgroup's limits
        "server/base/process.c",  # /proc/PID/comm, for a pid that the kernel gave
        "server/main.c",  # /dev/null, for a standard stream that is closed
        "server/net/listener.c",  # the socket's lock
        "server/program/source.c",  # --model
    }
    opens = re.compile(r"(?<![\w>.*])(f?open(at)?|opendir|dlm?open|exec[lv]\w*|popen|system)\(")

    sources = (p for top in ("kernels", "proto", "server") for p in (ROOT / top).rglob("*.[ch]"))
    assert {str(p.relative_to(ROOT)) for p in sources if opens.search(p.read_text())} == known
