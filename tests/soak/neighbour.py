"""Small calls beside another client's large products.

`opctl bench --rate` counts a call's latency from when it was due, so a stall shows in every call
that it delays.
"""

import json
import subprocess
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.report import Report, duration
from harness import array, build_folder
from soak.rig import TIED, WIRES, Subject
from soak.work import expect

SIDE = 4096
RATE = 1000
SECONDS = 4
MOST_SECONDS = 2e-3


def small_calls(daemon: Subject, wire: str) -> Any:
    command = [*TIED, build_folder() / "opctl", "bench", "--socket", daemon.socket, "--json"]
    command += ["--op", "add", "--shape", "4", "--transport", wire, "--arrivals", "poisson"]
    command += ["--pipeline", "64", "--rate", str(RATE), "--duration", str(SECONDS)]
    return json.loads(subprocess.check_output(list(map(str, command))))


def measure(options: Namespace, report: Report, threads: int) -> None:
    with ThreadPoolExecutor(1) as pool, Subject(options.opd, "--threads", threads) as daemon:
        peer = daemon.connect()
        peer.call("ones", [SIDE, SIDE], keep=[1])

        def begin_product() -> int:
            peer.notify("call", op="mm", args=[{"id": 1}, {"id": 1}], keep=[2])
            request: int = peer.send("get", id=2, start=SIDE * SIDE - 1, count=1)
            peer.notify("free", ids=[2])
            return request

        # A second product is always waiting, so the daemon is never without one.
        running, products = begin_product(), 0
        runs = {wire: pool.submit(small_calls, daemon, wire) for wire in WIRES}
        try:
            while not all(run.done() for run in runs.values()):
                waiting = begin_product()
                expect(array(peer.result(running)), [SIDE])
                running, products = waiting, products + 1
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        peer.close()
    for wire, run in runs.items():
        latency = {name: us / 1e6 for name, us in run.result()["latency_us"].items()}
        report.target(
            f"neighbour, {wire}, --threads {threads}: p99 under {duration(MOST_SECONDS)}",
            f"{duration(latency['p99'])} (p50 {duration(latency['p50'])}, "
            f"max {duration(latency['max'])}; {products} products on all wires)",
            met=latency["p99"] < MOST_SECONDS,
        )


def run(options: Namespace, report: Report) -> None:
    for threads in 1, 2:
        measure(options, report, threads)
