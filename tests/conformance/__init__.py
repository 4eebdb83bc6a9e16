"""Compares real daemons with a live PyTorch on seeded random cases.

draw.py makes random values, cases.py turns a schema into arguments with the help of hints/,
and batches.py makes a vmap of them. Those need no PyTorch, so the end-to-end tests use them too.
oracle.py asks PyTorch, and compare.py holds a daemon to that answer.
"""

import os

os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # odd cases make PyTorch warn
