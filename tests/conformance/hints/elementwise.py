"""Elementwise operators."""

import torch

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, moved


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


ROWS = {
    "add": Hint(arguments=scaled_sum),
    "bitwise_and": Hint(floats=0.05),
    "bitwise_not": Hint(floats=0.05),
    "bitwise_or": Hint(floats=0.05),
    "bitwise_xor": Hint(floats=0.05),
    "gelu": Hint(arguments=lambda draw: {"approximate": draw.choice(["none", "tanh"])}, floats=0.9),
    "remainder": Hint(arguments=remainder),
    "sub": Hint(arguments=scaled_sum),
    "where": moved(where),
}
