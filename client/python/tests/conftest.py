"""Each test has a private daemon, which its children find through $OPD_SOCKET."""

import gc
import os
import tempfile
from pathlib import Path

import pytest

import opd
from harness import build_folder
from waiting import eventually


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """With a path short enough for sockets. Every default leads into it."""
    with tempfile.TemporaryDirectory(prefix="opd-") as name:
        monkeypatch.setenv("OPD_DAEMON", str(build_folder() / "opd"))
        monkeypatch.setenv("OPD_SOCKET", f"{name}/none.sock")
        monkeypatch.setenv("XDG_RUNTIME_DIR", name)
        monkeypatch.setenv("TMPDIR", name)
        monkeypatch.setenv("PYTHONPATH", os.fspath(Path(opd.__file__).parents[1]))
        yield Path(name)


@pytest.fixture
def c(folder, monkeypatch, request):
    mark = request.node.get_closest_marker("flags")
    with opd.start(*(mark.args if mark else ())) as client:
        monkeypatch.setenv("OPD_SOCKET", client.socket)
        yield client


@pytest.fixture
def other(c):
    with opd.connect() as client:
        yield client


@pytest.fixture
def await_no_handles(other):
    """Asks through another client, so that those under test make no further request."""

    def check():
        gc.collect()
        eventually(lambda: other.stats()["handles"] == 0)

    return check
