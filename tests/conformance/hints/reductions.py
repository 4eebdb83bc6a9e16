"""Reductions."""

from conformance.hint import Hint, Values, accumulated

ROWS = {
    "mean": accumulated(),
    "sum": Hint(Values.ACCUMULATED),
}
