"""Thousands of connections at once on each wire, and what an idle one costs the daemon.

The cost is the growth of its resident set. That leaves out the kernel's sockets, and the pages of a
ring that only the client has mapped.
"""

import math
import resource
import time
from argparse import Namespace

import numpy as np

from bench.report import Report
from harness import array, tensor
from harness.peer import BasePeer
from soak.rig import WIRES, Subject, wait_until
from soak.work import LARGE, expect

MOST_BYTES = 32_000
FEW = 1000
SLACK_FOR_FEW = 3_000_000
"""The heap's own swings, which so few connections would otherwise be charged with."""


def serve(peers: list[BasePeer], count: int, together: int) -> None:
    x = np.arange(count, dtype=np.float32)
    for first in range(0, len(peers), together):
        group = list(enumerate(peers[first : first + together], first))
        requests = [peer.send("call", op="add.Tensor", args=[tensor(x), i]) for i, peer in group]
        for (i, peer), request in zip(group, requests, strict=True):
            expect(array(peer.result(request)[0]), x + i)


def measure(options: Namespace, report: Report, wire: str) -> None:
    count: int = options.connections
    with Subject(options.opd) as daemon:
        with WIRES[wire](daemon.socket) as first:  # what is paid once is no connection's cost
            serve([first], LARGE, 1)
        before = daemon.resident() + (SLACK_FOR_FEW if count < FEW else 0)

        def each() -> float:
            return (daemon.resident() - before) / count

        def judge(state: str) -> None:
            """The daemon gives memory back a little at a time, after a few idle seconds."""
            if options.sanitized:
                return
            wait_until(lambda: each() < MOST_BYTES)
            earlier = math.inf
            while (now := each()) < earlier:
                earlier = now
                time.sleep(0.1)
            wanted = f"connections, {wire}: under {MOST_BYTES // 1000} KB each, {state}"
            report.target(wanted, f"{now / 1000:.1f} KB", met=now < MOST_BYTES)

        peers = [daemon.connect(WIRES[wire]) for _ in range(count)]
        serve(peers, 4, together=count)
        judge("idle")
        serve(peers, LARGE, together=8)
        judge(f"idle after {4 * LARGE // 1000} KB each way")
        serve(peers, 4, together=count)
        for peer in peers:
            peer.close()
        left = daemon.leftovers()
    wanted = f"connections, {wire}: all served, and everything given back"
    report.target(wanted, left or f"{count:,}", met=not left)


def run(options: Namespace, report: Report) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for wire in options.wire or WIRES:
        measure(options, report, wire)
