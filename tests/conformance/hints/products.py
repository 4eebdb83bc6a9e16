"""Matrix products."""

from collections.abc import Callable
from dataclasses import replace

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, accumulated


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


def addmv(draw: Draw) -> Arguments:
    """For an empty matrix PyTorch gives the shape of `self`, so none is drawn."""
    while (tensors := product(self="?m", mat="mk", vec="k")(draw))["mat"].size == 0:
        pass
    return tensors


def linear(draw: Draw) -> Arguments:
    tensors = product(input=draw.choice(["k", "mk", "mk", "bmk"]), weight="nk", bias="n")(draw)
    return tensors | ({"bias": None} if draw.chance(0.4) else {})


def matmul(draw: Draw) -> Arguments:
    left, right = draw.choice(["k", "mk", "bmk"]), draw.choice(["k", "kn", "bkn"])
    tensors = product(self=left, other=right)(draw)
    name = draw.choice(list(tensors))
    if tensors[name].ndim > 1 and draw.chance(0.3):
        tensors[name] = draw.tensor([draw.randint(1, 2), 1, *tensors[name].shape[-2:]])
    return tensors


def summed(arguments: Callable[[Draw], Arguments]) -> Hint:
    return replace(accumulated(arguments), unguarded=True)


ROWS = {
    "addmm": summed(product(self="?mn", mat1="mk", mat2="kn")),
    "addmv": replace(summed(addmv), unchecked=("mat",)),
    "baddbmm": summed(product(self="?bmn", batch1="bmk", batch2="bkn")),
    "bmm": summed(product(self="bmk", mat2="bkn")),
    "dot": summed(product(self="k", tensor="k")),
    "linear": replace(summed(linear), contiguous_out=True),
    "matmul": summed(matmul),
    "mm": summed(product(self="mk", mat2="kn")),
    "mv": summed(product(self="mk", vec="k")),
}
