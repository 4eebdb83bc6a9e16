"""Softmax and the norms."""

import torch

from conformance.draw import Draw
from conformance.hint import Arguments, accumulated


def layer_norm(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    inner = shape[draw.randrange(len(shape)) :]
    dtype = torch.float32 if draw.chance(0.2) else draw.dtype
    affine = {
        k: draw.tensor(inner, dtype) if draw.chance(0.7) else None for k in ("weight", "bias")
    }
    eps = draw.choice([1e-5, 1e-3, 0.5])
    return {"input": draw.tensor(shape), "normalized_shape": inner, "eps": eps} | affine


ROWS = {
    "layer_norm": accumulated(layer_norm),
    "softmax": accumulated(),
}
