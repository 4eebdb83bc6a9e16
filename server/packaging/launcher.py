#!python
"""Becomes the program of this script's name that the opd package carries."""

import importlib.util
import os
import signal
import sys
from pathlib import Path

# Importing the package would load NumPy, which takes longer than most commands.
package = importlib.util.find_spec("opd")
if not package or not package.origin:
    sys.exit(f"{sys.executable} has no package opd")
program = Path(package.origin).parent / "bin" / Path(__file__).resolve().name

# Python ignores these, and the program would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
os.execv(program, [program, *sys.argv[1:]])
