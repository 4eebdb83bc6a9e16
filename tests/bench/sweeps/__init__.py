"""Arguments for the sweep over every operator, from the `ROWS` of each module here.

A row's key is an operator, as in "gather", which serves its overloads and in-place form, or one
overload, as in "scatter.src". Its value takes `n` and gives arguments by name, as PyTorch takes
them, for a call that works on about `n` elements, with work in proportion to `n`. Those that an
overload lacks are dropped, and those that the row leaves out are made as for an operator with no
row: a float32 tensor of `n` elements in two dimensions for each Tensor, the schema's default if
there is one, 1 for `dim`, and 2 for a Scalar.
"""

from collections.abc import Callable
from typing import Any

from harness.tables import gather_rows

SWEEPS: dict[str, Callable[[int], dict[str, Any]]] = gather_rows(__name__)
