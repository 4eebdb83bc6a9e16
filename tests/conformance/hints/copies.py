"""Factories and copies."""

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, Values, moved


def cat(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    dim = draw.dim(len(shape))
    tensors = []
    for _ in range(draw.randint(1, 4)):
        part = list(shape)
        part[dim] = draw.randint(0, shape[dim] + 1)
        dtype = draw.any_dtype() if draw.chance(0.15) else None
        tensors.append(draw.tensor([0] if draw.chance(0.05) else part, dtype))
    return {"tensors": tensors, "dim": dim}


def arange(draw: Draw) -> Arguments:
    start, step = draw.number(), draw.choice([1, 2, -1, -3, 0.5, 0.1, -0.75])
    arguments = {"start": start, "end": start + step * draw.shape(1)[0], "step": step}
    # A value past the range of the dtype has no defined result.
    return arguments | ({} if draw.scale == "small" else {"dtype": None})


ROWS = {
    "_to_copy": moved(),
    "arange": Hint(arguments=arange),
    "cat": moved(cat),
    "clone": moved(),
    "copy": moved(),
    "empty": Hint(Values.UNSPECIFIED),
    "full": moved(),
}
