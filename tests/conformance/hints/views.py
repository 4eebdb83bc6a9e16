"""Views."""

import math

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, moved


def regrouped(draw: Draw, shape: Shape) -> Shape:
    """The same number of elements, with dimensions merged, split and added."""
    result: Shape = []
    for length in shape:
        factor = math.gcd(length, draw.choice([2, 3, 4]))
        if result and draw.chance(0.4):
            result[-1] *= length
        else:
            result += draw.choice([[length], [1, length], [factor, length // factor]])
    if result and draw.chance(0.4):
        result[draw.randrange(len(result))] = -1
    return result


def reshape(draw: Draw) -> Arguments:
    shape = draw.shape()
    target = regrouped(draw, shape)
    return {"self": draw.tensor(shape), "size": target, "shape": target}


def expand(draw: Draw) -> Arguments:
    size = draw.shape()
    tensor = draw.tensor(draw.broadcastable(size))
    return {"self": tensor, "size": [-1 if draw.chance(0.1) else n for n in size]}


def permute(draw: Draw) -> Arguments:
    shape = draw.shape()
    return {"self": draw.tensor(shape), "dims": draw.dims(len(shape), len(shape))}


def subscript(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    dim = draw.dim(len(shape))
    places = range(-shape[dim] - 1, shape[dim] + 1)
    bounds = {
        k: draw.choice([None, 2**63 - 1, *draw.choices(places, k=5)]) for k in ("start", "end")
    }
    rest = {"dim": dim, "index": draw.choice(places), "step": draw.randint(1, 3)}
    return {"self": draw.tensor(shape)} | bounds | rest


ROWS = {
    "contiguous": moved(),
    "expand": moved(expand),
    "permute": moved(permute),
    "reshape": moved(reshape),
    "select": moved(subscript),
    "slice": moved(subscript),
    "t": moved(lambda draw: {"self": draw.tensor(draw.shape(draw.randint(0, 2)))}),
    "transpose": moved(),
    "unsqueeze": moved(),
    "view": moved(reshape),
}
