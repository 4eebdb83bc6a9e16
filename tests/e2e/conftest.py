"""Every test gets daemons of its own. When it is over, each must have let go of all that its
clients made, and must exit cleanly."""

import contextlib
import functools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from grpc_calls import Http2
from harness import Daemon, Peer, build_folder
from harness.grpc_peer import GrpcPeer
from support import await_stats


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_wires") and "wire" in metafunc.fixturenames:
        metafunc.parametrize("wire", [Peer, GrpcPeer], ids=["msgpack", "grpc"])


def pytest_collection_modifyitems(items):
    def is_excepted(item):
        return item.get_closest_marker("msgpack_only") and item.callspec.params["wire"] is GrpcPeer

    items[:] = [item for item in items if not is_excepted(item)]


@pytest.fixture
def wire():
    """The kind of peer that a daemon's `connect` makes. The mark `both_wires` tries each."""
    return Peer


@pytest.fixture
def build():
    return build_folder()


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where the build has been installed."""
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.check_output(["cmake", "--install", build_folder(), "--prefix", folder])
    return folder


@pytest.fixture
def folder():
    """For sockets, whose paths have no room for pytest's tmp_path. It outlasts the daemons."""
    with tempfile.TemporaryDirectory(prefix="opd-") as name:
        yield Path(name)


@functools.cache
def caps():
    """Options for a `Daemon` that end it if it takes 2 GiB, or 30 s of CPU time."""
    if b"__asan_init" not in (build_folder() / "opd").read_bytes():
        return {"wrapper": ["prlimit", "--cpu=30", f"--data={2 << 30}"]}
    # The sanitizer maps terabytes.
    options = os.environ.get("ASAN_OPTIONS", "") + ":hard_rss_limit_mb=2048"
    return {"wrapper": ["prlimit", "--cpu=30"], "env": {"ASAN_OPTIONS": options}}


@pytest.fixture
def start(folder, wire, request):
    """Starts a daemon; takes what `Daemon` takes."""
    with contextlib.ExitStack() as stack:
        daemons = []

        def start_one(*flags, **options):
            if request.node.get_closest_marker("edge"):
                flags, options = ("--threads=2", *flags), caps() | options
            daemons.append(stack.enter_context(Daemon(*flags, wire=wire, **options)))
            return daemons[-1]

        yield start_one
        for daemon in daemons:
            if daemon.process.returncode is None:
                daemon.disconnect()
                nothing = {"handles": 0, "tensor_bytes": 0, "registrations": 0, "frames": 0}
                await_stats(daemon.connect(Peer), connections=1, segments=0, **nothing)


@pytest.fixture
def daemon(start, request):
    """A daemon with the test's `@pytest.mark.flags(...)`, if any."""
    mark = request.node.get_closest_marker("flags")
    return start(*mark.args) if mark else start()


@pytest.fixture
def peer(daemon):
    return daemon.connect()


@pytest.fixture
def host(daemon):
    """A second connection, for kernels that `peer` calls."""
    return daemon.connect()


@pytest.fixture
def http2(daemon):
    connection = Http2(daemon.socket)
    with connection.socket:
        yield connection


@pytest.fixture(scope="module")
def shared():
    """A daemon with TCP that a whole file's tests use, each of which must clear up."""
    with Daemon(tcp=True) as daemon:
        yield daemon
