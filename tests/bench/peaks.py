"""Products against the machine's limits and the libraries made for them, and attention's memory."""

import argparse
import ctypes
from collections.abc import Callable
from ctypes import c_float, c_void_p
from functools import partial
from pathlib import Path

import torch

from harness import Daemon

from . import contest
from .report import Report, megabytes
from .timing import Turn, interleave, median_time, process_bytes, program_figure
from .workloads import rows

LEAST_OF_PEAK, LEAST_OF_BANDWIDTH, MOST_SCRATCH = 0.85, 0.85, 16e6
GEMM_SIDE, GEMV_BYTES, GEMV_WIDTH, ATTENTION = 1536, 256 << 20, 4096, (1, 8, 4096, 64)

add_options = contest.add_options


def openblas(x: torch.Tensor, weight: torch.Tensor, threads: int) -> Turn:
    library = ctypes.CDLL("libopenblas.so.0")
    library.openblas_set_num_threads(threads)
    out, side = torch.empty_like(x), len(x)
    a, b, c = (c_void_p(tensor.data_ptr()) for tensor in (x, weight, out))
    row_major, plain, transposed = 101, 111, 112
    product = c_float(1), a, side, b, side, c_float(0), c, side
    sgemm = partial(library.cblas_sgemm, row_major, plain, transposed, side, side, side, *product)
    return lambda: median_time(lambda: (sgemm(), out))  # which keeps `out` alive


def onednn(x: torch.Tensor, weight: torch.Tensor) -> Turn:
    multiply = partial(torch._C._nn.mkldnn_linear, x.to_mkldnn(), weight.to_mkldnn())
    return lambda: median_time(multiply)


def gemm(dtype: str, threads: int, daemon: Daemon, options: argparse.Namespace) -> dict[str, float]:
    """FLOP/s of each contender."""
    workload = rows.linear(GEMM_SIDE, GEMM_SIDE, GEMM_SIDE, dtype)
    has_onednn = dtype == "fp32" or torch.ops.mkldnn._is_mkldnn_bf16_supported()
    peak = partial(program_figure, options.build / "bench_peak", dtype)
    with contest.both_sides(workload, daemon, options) as (_, call, (x, weight, _)):
        turns: dict[str, Turn] = {
            "opd": lambda: median_time(call.blocking),
            "the peak": lambda: workload.flop / (threads * peak()),
        }
        turns |= {"OpenBLAS": openblas(x, weight, threads)} if dtype == "fp32" else {}
        turns |= {"oneDNN": onednn(x, weight)} if has_onednn else {}
        times = interleave(turns, options.rounds)
    return {name: workload.flop / seconds for name, seconds in times.items()}


def gemv(
    product: Callable[..., rows.Workload],
    dtype: str,
    threads: int,
    daemon: Daemon,
    options: argparse.Namespace,
) -> dict[str, float]:
    """Bytes a second."""
    height = GEMV_BYTES // GEMV_WIDTH // rows.DTYPES[dtype].itemsize
    read = partial(program_figure, options.build / "bench_bandwidth", threads, GEMV_BYTES)
    with contest.both_sides(product(1, GEMV_WIDTH, height, dtype), daemon, options) as sides:
        turns: dict[str, Turn] = {
            "opd": lambda: GEMV_BYTES / median_time(sides[1].blocking),
            "the memory": read,
        }
        return interleave(turns, options.rounds)


def attention_scratch(daemon: Daemon, options: argparse.Namespace) -> int:
    """How far the first such call raises a new daemon's peak, past its result."""
    with contest.both_sides(rows.attention(ATTENTION, ATTENTION[2]), daemon, options) as sides:
        pid = daemon.process.pid
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = process_bytes(pid, "VmRSS")
        sides[1].blocking()
        return max(0, process_bytes(pid, "VmHWM") - before - int(sides[2][0].nbytes))


def run(options: argparse.Namespace, report: Report) -> None:
    for threads, label, daemon in contest.daemons(options):
        headings = "Work", "opd", "Against", "Ratio"
        report.table(contest.title(label, daemon), *headings, first_width=50)
        if report.wants("attention"):
            scratch = attention_scratch(daemon, options)
            report.row(f"attention at length {ATTENTION[2]}: scratch", megabytes(scratch), "", "")
            wanted = f"{label}: attention's scratch under {megabytes(MOST_SCRATCH)}"
            report.target(wanted, megabytes(scratch), met=scratch < MOST_SCRATCH)
        least = {"the peak": LEAST_OF_PEAK, "the memory": LEAST_OF_BANDWIDTH}
        works = [(f"GEMM {dtype}", "GFLOP/s", partial(gemm, dtype)) for dtype in ("fp32", "bf16")]
        works += [
            (f"GEMV {dtype} by {product.__name__}", "GB/s", partial(gemv, product, dtype))
            for product in (rows.linear, rows.mm)
            for dtype in rows.DTYPES
        ]
        for work, unit, measure in works:
            if not report.wants(work):
                continue
            rates = measure(threads, daemon, options)
            own = rates.pop("opd")
            for name, rate in rates.items():
                figures = f"{own / 1e9:.1f}", f"{rate / 1e9:.1f}", f"{own / rate:.2f}x"
                report.row(f"{work} against {name}, {unit}", *figures)
                wanted = f"{label}: {work} at least {least.get(name, 1)}x {name}"
                report.target(wanted, figures[2], met=own >= least.get(name, 1) * rate)
