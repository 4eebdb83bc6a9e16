"""The device "numpy": a few operators in NumPy, and the daemon's CPU kernels for the rest.

Its tensors live in the daemon, so this process may be killed and started again under a caller.
"""

import contextlib
import signal
from typing import Any

import numpy as np

import opd


def mm(a: opd.Tensor, b: opd.Tensor) -> Any:
    if (a.ndim, b.ndim) != (2, 2) or a.dtype != b.dtype:  # which NumPy would allow
        raise opd.InvalidArgument("expected two matrices of one dtype")
    return (a.numpy() @ b.numpy()).astype(a.dtype)


def relu(x: opd.Tensor) -> Any:
    return np.maximum(x.numpy(), np.zeros((), x.dtype))


def neg(x: opd.Tensor) -> Any:
    return -x.numpy()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with opd.connect() as c:
        for kernel in mm, relu, neg:
            c.kernel(f"aten::{kernel.__name__}", "PrivateUse1", kernel)
        c.cpu_fallback("PrivateUse1")
        c.name_backend("numpy", "PrivateUse1")  # last, so that whoever finds it finds it whole
        with contextlib.suppress(KeyboardInterrupt):
            print("attached", flush=True)
            c.serve_forever()
        for row in c.stats()["fallbacks"]:
            if row["key"] == "PrivateUse1":
                print(f"still to write: {row['op']} ({row['calls']} calls)")


if __name__ == "__main__":
    main()
