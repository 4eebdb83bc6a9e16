"""Tables that are spread over the modules of a package, one family of operators to each."""

import importlib
import pkgutil
from typing import Any


def gather_rows(package: str) -> dict[str, Any]:
    """Joins the `ROWS` of every module in it."""
    rows: dict[str, Any] = {}
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        own = importlib.import_module(f"{package}.{module.name}").ROWS
        if repeated := rows.keys() & own.keys():
            raise ValueError(f"{package}.{module.name} repeats the rows {sorted(repeated)}")
        rows |= own
    return rows
