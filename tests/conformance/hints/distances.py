"""Distances between rows."""

import math
from dataclasses import replace

from conformance.draw import Draw
from conformance.hint import Arguments, accumulated

POWERS = [0.0, 0.5, 1.0, 2.0, 2.0, 3.0, math.inf]


def cdist(draw: Draw) -> Arguments:
    p = draw.choice(POWERS)
    draw.special &= p != 2  # PyTorch's matrix product turns an infinity into NaN
    batch = [draw.length(2) for _ in range(draw.choice([0, 0, 1, 2]))]
    depth = draw.length()
    return {
        "x1": draw.tensor([*draw.broadcastable(batch), draw.length(100), depth]),
        "x2": draw.tensor([*draw.broadcastable(batch), draw.length(400), depth]),
        "p": p,
        "compute_mode": draw.choice([None, 0, 1, 2]),
    }


def pdist(draw: Draw) -> Arguments:
    rows = draw.tensor([draw.length(400), draw.length()])
    return {"self": rows.contiguous() if draw.chance(0.9) else rows, "p": draw.choice(POWERS)}


ROWS = {
    "_cdist_forward": accumulated(cdist),
    "_pdist_forward": replace(accumulated(pdist), unchecked=("self",)),
}
