"""Prints the median nanoseconds of a blocking add of 4 elements through torch.distributed.rpc.

Takes ROUNDS and a TensorPipe transport. It forks the worker, and the two meet through a file and
listen on the loopback interface alone.
"""

import os
import statistics
import sys
import tempfile
import time
import warnings

import torch
from torch.distributed import rpc


def join(name: str, rank: int, folder: str, transport: str) -> None:
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{folder}/store",
        num_worker_threads=1,
        _transports=[transport],
        _channels=["basic"],  # in line with the message, which is quickest for a few bytes
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def median_add(rounds: int) -> float:
    """`torch.add` is built in, so the worker runs it with no Python and no pickling."""
    worker, x = rpc.get_worker_info("worker"), torch.arange(4.0)
    times = []
    for _ in range(rounds // 4 + rounds):
        start = time.perf_counter_ns()
        total = rpc.rpc_sync(worker, torch.add, args=(x, x))
        times.append(time.perf_counter_ns() - start)
    if not torch.equal(total, 2 * x):
        raise RuntimeError("the sum is wrong")
    return statistics.median(times[-rounds:])


def main(rounds: int, transport: str) -> None:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "You are using a Backend")  # PyTorch, about its own shutdown
    with tempfile.TemporaryDirectory(prefix="opd-") as folder:
        if (worker := os.fork()) == 0:
            try:
                join("worker", 1, folder, transport)
                rpc.shutdown()  # serves until the caller shuts down too
            finally:
                os._exit(0)
        join("caller", 0, folder, transport)
        try:
            print(median_add(rounds))
        finally:
            rpc.shutdown()
            os.waitpid(worker, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
