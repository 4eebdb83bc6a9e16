"""A daemon on a socket of its own, which must exit cleanly."""

import json
import os
import re
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.peer import PATIENCE, BasePeer, Peer, Tcp


def build_folder() -> Path:
    """Where the programs under test are: $OPD_BUILD, else the project's build/."""
    return Path(os.environ.get("OPD_BUILD") or Path(__file__).parents[2] / "build").resolve()


def bare_environment() -> dict[str, str]:
    """This process's, without what is meant for another daemon or comes from a service manager."""
    foreign = ("OPD_", "LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_")
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


def read_event(line: str) -> dict[str, Any]:
    """The fields of one line of the log, in either format."""
    if line.startswith("{"):
        return dict(json.loads(line))
    pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|[^ "=\\]+)', line)
    assert " ".join(map("=".join, pairs)) == line
    return {k: json.loads(v) if v[0] == '"' or v.isdigit() else v for k, v in pairs}


class Daemon:
    """Starts opd with `flags` and waits until it answers. Use it in a `with`, or call `stop`.

    `socket` replaces the private path. With `pass_socket=False` the daemon has to work that path
    out from `env`, which is added to the environment. `wrapper` is a command that executes the
    daemon in its own process, such as taskset. `wire` is the kind of peer that `connect` makes.
    With `tcp`, True or a [HOST:]PORT, it has a `token_file` and listens at `self.tcp` too.
    """

    def __init__(
        self,
        *flags: object,
        opd: Path | str | None = None,
        socket: Path | None = None,
        pass_socket: bool = True,
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        wire: Callable[[Any], BasePeer] = Peer,
        tcp: bool | str = False,
        token: str | None = None,
    ) -> None:
        self._wire = wire
        self._folder = tempfile.TemporaryDirectory(prefix="opd-")
        self._log = Path(self._folder.name, "log")
        self._peers: list[BasePeer] = []
        self._stopped = False
        self.socket = socket or Path(self._folder.name, "opd.sock")
        command = [*wrapper, opd or build_folder() / "opd", *flags]
        if pass_socket:
            command += ["--socket", self.socket]
        self.token_file = Path(self._folder.name, "token")
        if tcp:
            self.token_file.write_text((token or secrets.token_hex(16)) + "\n")
            command += ["--tcp", 0 if tcp is True else tcp, "--token-file", self.token_file]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**bare_environment(), **(env or {})},
            )
        try:
            self._await_first_answer()
        except BaseException:
            self.kill()
            raise

    def _await_first_answer(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                with Peer(self.socket) as peer:
                    self._tcp: str | None = peer.ask("info").get("tcp")
                return
            except (FileNotFoundError, ConnectionError):
                time.sleep(0.002)
        raise RuntimeError(f"opd did not start (status {self.process.poll()}):\n{self.log()}")

    def connect(self, wire: Callable[[Path], BasePeer] | None = None) -> Any:
        """A new connection, closed with the daemon at the latest."""
        self._peers.append((wire or self._wire)(self.socket))
        return self._peers[-1]

    @property
    def tcp(self) -> Tcp:
        """Its address and token. As a string it is tcp://HOST:PORT."""
        assert self._tcp, "the daemon was started without `tcp`"
        host, _, port = self._tcp.rpartition(":")
        return Tcp(host.strip("[]"), int(port), self.token_file.read_text().strip())

    def connect_tcp(
        self, wire: Callable[[Any], BasePeer] | None = None, at: Tcp | None = None
    ) -> Any:
        """The same over TCP, as a guest. `at` gives another address or token."""
        self._peers.append((wire or self._wire)(at or self.tcp))
        return self._peers[-1]

    def disconnect(self) -> None:
        """Closes every connection that `connect` made."""
        for peer in self._peers:
            peer.close()

    def log(self) -> str:
        """All that the daemon has printed."""
        return self._log.read_text(errors="replace")

    def events(self, name: str) -> list[dict[str, Any]]:
        """Those of one kind that the log has so far."""
        events = map(read_event, self.log().split("\n")[:-1])
        return [event for event in events if event["event"] == name]

    def stop(self, by: signal.Signals = signal.SIGTERM) -> None:
        """Insists on exit status 0, which a crash or a sanitizer's report rules out."""
        if self._stopped:
            return
        try:
            self.process.send_signal(by)
            status = self.process.wait(PATIENCE)
            if status != 0:
                raise RuntimeError(f"opd exited with status {status}:\n{self.log()}")
        finally:
            self.kill()

    def kill(self) -> None:
        """Ends the daemon with no chance to tidy up."""
        self._stopped = True
        self.process.kill()
        self.process.wait()
        self.disconnect()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()  # or the daemon would wait for the calls that a test left running
        self.stop()
