"""Attaches to whatever the daemon is running, and names the first operator that makes a NaN."""

import contextlib
import queue
import signal
import time
from typing import Any

import numpy as np

import opd

found: queue.SimpleQueue[str] = queue.SimpleQueue()


def has_nan(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_nan, value))
    if isinstance(value, opd.Tensor) and value.device != "meta":
        value = np.asarray(value, "float64")  # a read is no call, so it doesn't come back here
    return isinstance(value, np.ndarray | float) and bool(np.isnan(value).any())


def check(frame: opd.Frame) -> Any:
    inputs = [*frame.args, *(value for name, value in frame.kwargs.items() if name != "out")]
    clean = not has_nan(inputs)  # beforehand, since the operator may overwrite them
    result = frame.redispatch()
    if clean and has_nan(result):
        shapes = [value.shape for value in inputs if isinstance(value, opd.Tensor)]
        found.put(f"{frame.op} made the first NaN, from inputs of shapes {shapes}")
    return result


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with opd.connect() as c:
        with (
            contextlib.suppress(KeyboardInterrupt),
            c.create_key("nan_checker", above="Python", everyone=True, override=True),
        ):
            c.fallback("nan_checker", check)
            print("attached", flush=True)
            while found.empty():
                time.sleep(0.05)
                c.info()  # fails if the daemon has gone
        # With the key gone no new call comes here, but one that has come would fail if we left.
        c.finish_kernels()
    print("no NaN was made" if found.empty() else found.get())


if __name__ == "__main__":
    main()
