"""What the parts share: a daemon that can't outlive them, and what it holds."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.timing import process_bytes
from harness import Daemon, Peer
from harness.http2_peer import Http2Peer
from harness.peer import BasePeer
from harness.ring_peer import RingPeer

PATIENCE = 20.0
"""Seconds after which a wait is a hang. It is under the kernel timeout, which would end one."""

TIED = ("setpriv", "--pdeathsig", "KILL")
"""Before a command: its process ends with this one, however that ends."""

LIBOPD_RING_ORDER = 18

WIRES: dict[str, Callable[[Path], BasePeer]] = {
    "socket": Peer,
    "ring": lambda path: RingPeer(path, LIBOPD_RING_ORDER),
    "grpc": Http2Peer,
}


class Fault(Exception):
    """The daemon or a client did what it must not, and the part can't go on."""


def wait_until(holds: Callable[[], object], patience: float = PATIENCE) -> bool:
    deadline = time.monotonic() + patience
    pause = 0.001
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(1.2 * pause, 0.1)
    return True


class Subject(Daemon):
    """The daemon under test, with one connection that only looks."""

    def __init__(self, opd: Path, *flags: object) -> None:
        super().__init__(*flags, opd=opd, wrapper=TIED)
        self.observer: Peer = self.connect()
        self._proc = Path(f"/proc/{self.process.pid}")
        wait_until(lambda: self.observer.ask("stats")["connections"] == 1)
        self._at_start = self._holdings()

    def resident(self) -> int:
        """Bytes, shared pages included. The figure in `status` is only an estimate."""
        return process_bytes(self.process.pid, "Rss", "smaps_rollup")

    def cpu_seconds(self) -> float:
        """Of the loop's thread."""
        return int((self._proc / "schedstat").read_text().split()[0]) / 1e9

    def _holdings(self) -> dict[str, Any]:
        stats = self.observer.ask("stats")
        return {name: count for name, count in stats.items() if isinstance(count, int)} | {
            "operators": len(self.observer.ask("ops")),
            "descriptors": len(list((self._proc / "fd").iterdir())),
            "shared mappings": (self._proc / "maps").read_text().count("/memfd:"),
        }

    def leftovers(self) -> str:
        """Once all clients have gone, what has not come back to its starting value."""
        if wait_until(lambda: self._holdings() == self._at_start):
            return ""
        changed = self._holdings().items() - self._at_start.items()
        return ", ".join(f"{name} {self._at_start[name]} → {now}" for name, now in sorted(changed))
