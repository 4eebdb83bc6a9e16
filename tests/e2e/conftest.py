"""Every test gets daemons of its own, each of which must exit cleanly when the test is over."""

import contextlib

import pytest

from harness import Daemon, build_folder


@pytest.fixture
def build():
    return build_folder()


@pytest.fixture
def start():
    """Starts a daemon; takes what `Daemon` takes."""
    with contextlib.ExitStack() as daemons:
        yield lambda *flags, **options: daemons.enter_context(Daemon(*flags, **options))


@pytest.fixture
def daemon(start):
    return start()


@pytest.fixture
def peer(daemon):
    return daemon.connect()


@pytest.fixture
def host(daemon):
    """A second connection, for kernels that `peer` calls."""
    return daemon.connect()
