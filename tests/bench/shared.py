"""`add.out` on large tensors in shared memory, and the same in PyTorch's own memory."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from .timing import Turn, median_time

sys.path.append(str(Path(__file__).parents[2] / "client/python/src"))
import opd

MEGABYTES = 64


@contextlib.contextmanager
def add_out(socket: Path, threads: int) -> Iterator[dict[str, Turn]]:
    """Turns that give nanoseconds a call. Each warms its pages before it times anything."""
    torch.set_num_threads(threads)
    count = (MEGABYTES << 20) // 4
    with opd.connect(socket) as client, torch.inference_mode():
        x, y, out = torch.rand(count), torch.rand(count), torch.zeros(count)
        a, b, result = (client.shared_array(count) for _ in range(3))
        a[:], b[:] = x.numpy(), y.numpy()
        yield {
            "PyTorch": lambda: 1e9 * median_time(lambda: torch.add(x, y, out=out)),
            "opd": lambda: 1e9 * median_time(lambda: client.call("add.out", a, b, out=result)),
        }
        if not np.array_equal(result, out.numpy()):
            raise RuntimeError("add.out: opd's answer is wrong")
