"""Benchmarks, each of which measures opd beside its peer in one run.

The peer is to be at its best, and its libraries read their settings when PyTorch is imported, so
those are made here.
"""

import ctypes
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "client/python/src"))

for _name in list(os.environ):
    if _name.startswith(("OPENBLAS_", "OMP_", "MKL_")):
        del os.environ[_name]

if {"avx2", "--cpu-capability=avx2"} & set(sys.argv):
    os.environ["ATEN_CPU_CAPABILITY"] = "avx2"
    os.environ["ONEDNN_MAX_CPU_ISA"] = os.environ["MKL_ENABLE_INSTRUCTIONS"] = "AVX2"

# Intel's and LLVM's OpenMP workers spin for 200 ms after a job, which opd's turn has to wait out.
# The calls of one turn are microseconds apart, so with this they still never sleep within it.
os.environ["KMP_BLOCKTIME"] = "5"

# Left alone, glibc gives large results back to the system, and PyTorch pays for fresh pages.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 1 << 30)
ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
