"""The hints by the name of an operator or of one overload, from the `ROWS` of each module here."""

from conformance.hint import Hint
from harness.tables import gather_rows

HINTS: dict[str, Hint] = gather_rows(__name__)
