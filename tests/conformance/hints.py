"""What a schema cannot say: which shapes must agree, and how closely results must.

An operator with no row gets tensors that broadcast together, and dimensions within their rank.
A row serves every overload of its name and the in-place form. It draws only the arguments that
need it, and those that an overload lacks are dropped.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from .draw import Draw, Shape

Arguments = dict[str, Any]


class Values(Enum):
    """How the elements of a result come about."""

    MOVED = auto()  # selected or cast, so they must be equal
    ROUNDED = auto()  # a few operations each
    ACCUMULATED = auto()  # sums, whose order is the kernel's choice
    UNSPECIFIED = auto()


@dataclass(frozen=True)
class Hint:
    values: Values = Values.ROUNDED
    arguments: Callable[[Draw], Arguments] = lambda _: {}
    floats: float = 0.65  # the share of cases, by which dtypes PyTorch accepts


def product(**operands: str) -> Callable[[Draw], Arguments]:
    """Tensors with a letter for each dimension. After a "?" the shape only has to broadcast."""

    def arguments(draw: Draw) -> Arguments:
        lengths = {letter: draw.length() for letter in "mnk"} | {"b": draw.length(7)}
        if draw.scale == "large" and draw.chance(0.4):
            lengths |= {draw.choice("mn"): draw.randint(1, 9), "k": draw.randint(500, 2500)}
        if draw.scale == "large" and set(operands.values()) == {"k"}:
            lengths["k"] = draw.shape(1)[0]
        tensors = {}
        for name, letters in operands.items():
            shape = [lengths[letter] for letter in letters.lstrip("?")]
            tensors[name] = draw.tensor(draw.broadcastable(shape) if "?" in letters else shape)
        return tensors

    return arguments


def linear(draw: Draw) -> Arguments:
    tensors = product(input=draw.choice(["k", "mk", "mk", "bmk"]), weight="nk", bias="n")(draw)
    return tensors | ({"bias": None} if draw.chance(0.4) else {})


def matmul(draw: Draw) -> Arguments:
    left, right = draw.choice(["k", "mk", "bmk"]), draw.choice(["k", "kn", "bkn"])
    tensors = product(self=left, other=right)(draw)
    name = draw.choice(list(tensors))
    if tensors[name].dim() > 1 and draw.chance(0.3):
        tensors[name] = draw.tensor([draw.randint(1, 2), 1, *tensors[name].shape[-2:]])
    return tensors


def layer_norm(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    inner = shape[draw.randrange(len(shape)) :]
    dtype = torch.float32 if draw.chance(0.2) else draw.dtype
    affine = {
        k: draw.tensor(inner, dtype) if draw.chance(0.7) else None for k in ("weight", "bias")
    }
    eps = draw.choice([1e-5, 1e-3, 0.5])
    return {"input": draw.tensor(shape), "normalized_shape": inner, "eps": eps} | affine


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


def arange(draw: Draw) -> Arguments:
    start, step = draw.number(), draw.choice([1, 2, -1, -3, 0.5, 0.1, -0.75])
    arguments = {"start": start, "end": start + step * draw.shape(1)[0], "step": step}
    # A value past the range of the dtype has no defined result.
    return arguments | ({} if draw.scale == "small" else {"dtype": None})


def where(draw: Draw) -> Arguments:
    shape = draw.shape()
    dtypes = {"condition": torch.bool, "self": None, "other": draw.choice([None, draw.any_dtype()])}
    return {name: draw.tensor(draw.broadcastable(shape), dtype) for name, dtype in dtypes.items()}


def scaled_sum(draw: Draw) -> Arguments:
    """If alpha times an extreme overflows, the result depends on whether the CPU fuses the two."""
    return {"alpha": draw.choice([1, 1, -1, 0, 0.5])} if draw.special else {}


def remainder(draw: Draw) -> Arguments:
    """Where the quotient overflows, PyTorch's vector code gives NaN."""
    draw.special = draw.special and not draw.dtype.is_floating_point
    return {}


def moved(arguments: Callable[[Draw], Arguments] = Hint.arguments) -> Hint:
    return Hint(Values.MOVED, arguments)


def accumulated(arguments: Callable[[Draw], Arguments] = Hint.arguments) -> Hint:
    return Hint(Values.ACCUMULATED, arguments, floats=0.9)


HINTS = {
    "_to_copy": moved(),
    "add": Hint(arguments=scaled_sum),
    "addmm": accumulated(product(self="?mn", mat1="mk", mat2="kn")),
    "arange": Hint(arguments=arange),
    "bitwise_and": Hint(floats=0.05),
    "bitwise_not": Hint(floats=0.05),
    "bitwise_or": Hint(floats=0.05),
    "bitwise_xor": Hint(floats=0.05),
    "bmm": accumulated(product(self="bmk", mat2="bkn")),
    "cat": moved(cat),
    "clone": moved(),
    "contiguous": moved(),
    "copy": moved(),
    "dot": accumulated(product(self="k", tensor="k")),
    "empty": Hint(Values.UNSPECIFIED),
    "expand": moved(expand),
    "full": moved(),
    "gelu": Hint(arguments=lambda draw: {"approximate": draw.choice(["none", "tanh"])}, floats=0.9),
    "layer_norm": accumulated(layer_norm),
    "linear": accumulated(linear),
    "matmul": accumulated(matmul),
    "mean": accumulated(),
    "mm": accumulated(product(self="mk", mat2="kn")),
    "mv": accumulated(product(self="mk", vec="k")),
    "permute": moved(permute),
    "remainder": Hint(arguments=remainder),
    "reshape": moved(reshape),
    "select": moved(subscript),
    "slice": moved(subscript),
    "softmax": accumulated(),
    "sub": Hint(arguments=scaled_sum),
    "sum": Hint(Values.ACCUMULATED),
    "t": moved(lambda draw: {"self": draw.tensor(draw.shape(draw.randint(0, 2)))}),
    "transpose": moved(),
    "unsqueeze": moved(),
    "view": moved(reshape),
    "where": moved(where),
}
