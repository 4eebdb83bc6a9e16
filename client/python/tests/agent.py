"""Python's part in the cross-language test and in the benchmark of the clients."""

import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import opd

DIGIT = 2


def host(c: opd.Client) -> None:
    def relay(x: opd.Tensor, path: str) -> object:
        y = x * 10 + DIGIT
        first, _, rest = path.partition(" ")
        return c.call(f"{first}::relay", y, rest) if path else y

    def fail(x: opd.Tensor) -> None:
        raise RuntimeError("boom")

    c.define("python::twice(Tensor x) -> Tensor")
    c.define("python::fail(Tensor x) -> Tensor")
    c.define("python::relay(Tensor x, str path) -> Tensor")
    c.kernel("python::twice", "CPU", lambda x: np.asarray(x) * 2)
    c.kernel("python::fail", "CPU", fail)
    c.kernel("python::relay", "CPU", relay)
    print("ready", flush=True)
    sys.stdin.read()


def call(c: opd.Client, op: str, count: str, *path: str) -> None:
    try:
        result = c.call(op, np.arange(1, int(count) + 1).astype("float32"), *path).numpy()
        print("ok", int(result[0]), int(result[-1]))
    except opd.Error as error:
        print("error", error.code, " ".join(str(error).split()))


def bench_add(c: opd.Client, rounds: str) -> None:
    x, y = c.tensor([1.0, 2, 3, 4]), c.tensor([10.0, 20, 30, 40])
    warm_up, times = 1000, []
    for _ in range(warm_up + int(rounds)):
        start = time.perf_counter_ns()
        total = x + y
        times.append(time.perf_counter_ns() - start)
    assert total.tolist() == [11, 22, 33, 44]
    print(round(statistics.median(times[warm_up:])))


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def bench_transfer(c: opd.Client, size: str) -> None:
    before = memory("VmRSS")
    sent = np.arange(int(size) // 4, dtype="float32")
    start = time.perf_counter()
    got = c.tensor(sent).numpy()
    seconds = time.perf_counter() - start
    peak = memory("VmHWM") - before
    assert np.array_equal(got, sent)
    print(seconds, peak)


if __name__ == "__main__":
    with opd.connect() as client:
        globals()[sys.argv[1].replace("-", "_")](client, *sys.argv[2:])
