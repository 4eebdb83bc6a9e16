"""Every test gets daemons of its own. When it is over, each must have let go of all that its
clients made, and must exit cleanly."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from harness import Daemon, build_folder
from support import await_stats


@pytest.fixture
def build():
    return build_folder()


@pytest.fixture
def folder():
    """For sockets, whose paths have no room for pytest's tmp_path. It outlasts the daemons."""
    with tempfile.TemporaryDirectory(prefix="opd-") as name:
        yield Path(name)


@pytest.fixture
def start(folder):
    """Starts a daemon; takes what `Daemon` takes."""
    with contextlib.ExitStack() as stack:
        daemons = []

        def start_one(*flags, **options):
            daemons.append(stack.enter_context(Daemon(*flags, **options)))
            return daemons[-1]

        yield start_one
        for daemon in daemons:
            if daemon.process.returncode is None:
                daemon.disconnect()
                nothing = {"handles": 0, "tensor_bytes": 0, "registrations": 0, "frames": 0}
                await_stats(daemon.connect(), connections=1, **nothing)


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
