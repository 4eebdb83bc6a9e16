"""Views."""

import itertools
import math

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, Hint, moved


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


def as_strided(draw: Draw) -> Arguments:
    size = draw.shape()
    shown = draw.tensor(size)
    room = len(shown.storage) + draw.randint(-1, 2)
    offset = draw.choice([None, shown.offset])
    whole = draw.elements(room, draw.dtype)
    return {"self": whole, "size": size, "stride": shown.strides, "storage_offset": offset}


def expand_as(draw: Draw) -> Arguments:
    size = draw.shape()
    return {"self": draw.tensor(draw.broadcastable(size)), "other": draw.tensor(size)}


def squeeze(draw: Draw) -> Arguments:
    return {"self": draw.tensor([1 if draw.chance(0.4) else n for n in draw.shape()])}


def split(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    dim = draw.dim(len(shape))
    length = shape[dim]
    cuts = sorted([0, length, *draw.choices(range(length + 1), k=draw.randint(0, 4))])
    return {
        "self": draw.tensor(shape),
        "dim": dim,
        "split_size": draw.randint(length // 6, length + 1),
        "split_sizes": [end - start for start, end in itertools.pairwise(cuts)],
        "chunks": draw.randint(0, 6),
        "start": cuts[1] - draw.choice([0, length]),
        "length": draw.randint(0, length - cuts[1] + 1),
    }


def unbind(draw: Draw) -> Arguments:
    shape = draw.shape()
    dim = draw.randint(0, len(shape))
    return {"self": draw.tensor([*shape[:dim], draw.randint(0, 5), *shape[dim:]]), "dim": dim}


def diagonal(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(2, 4))
    dim1, dim2 = draw.dims(len(shape), 2)
    return {"self": draw.tensor(shape), "offset": draw.randint(-5, 5), "dim1": dim1, "dim2": dim2}


def metadata(draw: Draw) -> Arguments:
    a = draw.tensor(draw.shape())
    facts = {"size": list(a.shape), "stride": a.strides, "dtype": a.dtype}
    return {"a": a} | {name: fact if draw.chance(0.7) else None for name, fact in facts.items()}


ROWS = {
    "_assert_tensor_metadata": moved(metadata),
    "_local_scalar_dense": Hint(data_shaped=lambda _: True),
    "_unsafe_view": moved(reshape),
    "alias": moved(),
    "as_strided": moved(as_strided),
    "chunk": moved(split),
    "contiguous": moved(),
    "detach": moved(),
    "diagonal": moved(diagonal),
    "expand": moved(expand),
    "expand_as": moved(expand_as),
    "flatten": moved(),
    "narrow": moved(split),
    "permute": moved(permute),
    "reshape": moved(reshape),
    "select": moved(subscript),
    "slice": moved(subscript),
    "split": moved(split),
    "split_with_sizes": moved(split),
    "squeeze": moved(squeeze),
    "t": moved(lambda draw: {"self": draw.tensor(draw.shape(draw.randint(0, 2)))}),
    "transpose": moved(),
    "unbind": moved(unbind),
    "unsqueeze": moved(),
    "view": moved(reshape),
}
