"""Finds the user's daemon, or runs a private one."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from ._connection import Connection
from ._errors import PermissionDenied, Unavailable

_PATIENCE_SECONDS = 10
_CARRIED = Path(__file__).parent / "bin/opd"  # by the platform wheel

# The shell becomes the daemon, and leaves a watcher on its standard input. That pipe closes however
# this process ends. Then the watcher removes the folder ($0) and signals its own process group.
_LAUNCHER = 'exec 3<&0; { read -r _ <&3; rm -rf -- "$0"; kill 0; } & exec "$@" 3<&- </dev/null'

# Settings that are meant for another daemon, and the service manager's line to this process
_NOT_INHERITED = ("OPD_", "LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_")


def default_socket() -> str:
    if path := os.environ.get("OPD_SOCKET"):
        return path
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{runtime}/opd.sock"
    folder = Path(os.environ.get("TMPDIR") or "/tmp", f"opd-{os.geteuid()}")
    # Anyone can make a folder of this name, and then stand in for the daemon.
    with contextlib.suppress(OSError):  # connecting will say why
        about = folder.lstat()
        if not stat.S_ISDIR(about.st_mode) or about.st_uid != os.geteuid() or about.st_mode & 0o77:
            raise PermissionDenied(f"{folder} must be a folder of this user's, with mode 0700")
    return str(folder / "opd.sock")


class PrivateDaemon:
    """In a session of its own, where the terminal's Ctrl-C does not reach it."""

    def __init__(self, program: str | os.PathLike[str] | None, flags: Sequence[object]) -> None:
        usual = _CARRIED if _CARRIED.exists() else "opd"
        name = os.fspath(program or os.environ.get("OPD_DAEMON") or usual)
        if not (found := shutil.which(name)):
            raise Unavailable(
                f"cannot find the program {name!r}: put the daemon on PATH, "
                "or give its path in $OPD_DAEMON or as start(daemon=...)"
            )
        folder = Path(tempfile.mkdtemp(prefix="opd-"))
        self._socket, self._log = str(folder / "opd.sock"), folder / "log"
        command = [found, *map(str, flags), "--socket", self._socket]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _LAUNCHER, folder, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)},
                bufsize=0,
                start_new_session=True,
            )
        _running.add(self)

    def connect(self) -> Connection:
        end = time.monotonic() + _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < end:
            with contextlib.suppress(Unavailable):
                return Connection(self._socket, time.monotonic() + _PATIENCE_SECONDS)
            time.sleep(0.002)
        said = self._log.read_text(errors="replace").strip()
        raise Unavailable(f"the daemon did not start: {said or 'it gave no reason'}")

    def stop(self) -> None:
        self._let_go()
        try:
            self.process.wait(_PATIENCE_SECONDS)  # in a forked child, this returns at once
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _let_go(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()


_running: weakref.WeakSet[PrivateDaemon] = weakref.WeakSet()


def _after_fork() -> None:
    for daemon in _running:
        daemon._let_go()


os.register_at_fork(after_in_child=_after_fork)
