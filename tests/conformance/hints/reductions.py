"""Reductions and scans."""

import math

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, Values, accumulated
from conformance.tensor import rounded


def vector_norm(draw: Draw) -> Arguments:
    return {"ord": draw.choice([2, 2, 1, 0, math.inf, -math.inf, 3, 0.5, -1, -2.5])}


def pair(draw: Draw) -> Arguments:
    """Two tensors that are the same, or differ a little in one place."""
    first = draw.tensor(draw.shape())
    second = first.clone()
    if first.size and draw.chance(0.6):
        at = tuple(draw.randrange(n) for n in first.shape)
        changed = float(first.values[at]) * draw.choice([1.000001, 1.01, 0.5])
        second.values[at] = rounded(changed, first.dtype)
    return {"self": first, "other": second, "rtol": draw.choice([0.0, 1e-5, 0.1])}


def diff(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    dim = draw.dim(len(shape))
    arguments = {"self": draw.tensor(shape), "dim": dim}
    for name in ("prepend", "append"):
        edge = list(shape)
        edge[dim] = draw.randint(0, 2)
        arguments[name] = draw.tensor(edge) if draw.chance(0.4) else None
    return arguments


def same_shape(arguments: Arguments) -> bool:
    return bool(arguments["self"].shape == arguments["other"].shape)


ROWS = {
    "allclose": Hint(arguments=pair, data_shaped=lambda _: True),
    "cumsum": Hint(Values.ACCUMULATED),
    "diff": Hint(arguments=diff),
    "equal": Hint(arguments=pair, data_shaped=same_shape),
    "linalg_vector_norm": accumulated(vector_norm),
    "mean": accumulated(),
    "prod": Hint(Values.ACCUMULATED),
    "sum": Hint(Values.ACCUMULATED),
    "var": accumulated(),
}
