"""Convolutions, their gradients and col2im."""

import math

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, Hint, accumulated
from conformance.tensor import Tensor

MOST_CHANNELS = {"small": 4, "medium": 35, "large": 200}
MOST_POSITIONS = {"small": 30, "medium": 200, "large": 900}
MASKS = [(True, True), (True, True), (True, False), (False, False)]


def in_any_format(draw: Draw, shape: Shape) -> Tensor:
    if draw.chance(0.7):
        return draw.tensor(shape)
    return draw.tensor([shape[0], *shape[2:], shape[1]]).movedim(-1, 1)


def window(draw: Draw, axes: int) -> tuple[Arguments, Shape, Shape]:
    """Options, the window's size, and the size of an image that it fits in."""
    square = draw.choice([None, None, 1, 3, 3])
    taps = [square or draw.choice([1, 2, 3, 4, 7][: 7 - axes]) for _ in range(axes)]
    if axes == 3 and taps[1:] == [1, 1]:
        taps[2] = 2  # else the strides of PyTorch's result depend on its number of threads
    plain = draw.chance(0.5)
    options = {
        "stride": [1 if plain else draw.randint(1, 3) for _ in taps],
        "dilation": [1 if plain else draw.choice([1, 1, 2, 3]) for _ in taps],
        "padding": [draw.choice([0, n // 2, n // 2, n // 2, 3]) for n in taps],
    }
    side = round(MOST_POSITIONS[draw.scale] ** (1 / axes))
    spans = zip(taps, options["dilation"], options["padding"], strict=True)
    return options, taps, [max((n - 1) * d - 2 * p, 0) + draw.randint(1, side) for n, d, p in spans]


def convolution(draw: Draw, axes: int = 0, *, transposed: bool = False) -> Arguments:
    transposed = transposed if axes else draw.chance(0.3)
    options, taps, image = window(draw, axes or draw.choice([1, 2, 2, 2, 3]))
    if transposed:  # PyTorch accepts an empty result in some dtypes only
        image = [n + 2 * p for n, p in zip(image, options["padding"], strict=True)]
    most = MOST_CHANNELS[draw.scale]
    groups = draw.choice([1, 1, 1, 2, 3])
    ins, outs = (draw.randint(1, most // groups) for _ in range(2))
    if draw.chance(0.2):
        groups, ins, outs = draw.randint(1, most), 1, draw.choice([1, 1, 2])
    weight = [groups * ins, outs] if transposed else [groups * outs, ins]
    return options | {
        "input": in_any_format(draw, [draw.length(3), groups * ins, *image]),
        "weight": in_any_format(draw, weight + taps),
        "bias": draw.tensor([groups * outs]) if draw.chance(0.6) else None,
        "transposed": transposed,
        "output_padding": [draw.randrange(n) * transposed for n in options["stride"]],
        "groups": groups,
    }


def of_rank(axes: int, *, transposed: bool) -> Hint:
    def perhaps_unbatched(draw: Draw) -> Arguments:
        arguments = convolution(draw, axes, transposed=transposed)
        if arguments["input"].shape[0] and draw.chance(0.2):
            arguments["input"] = arguments["input"].select(0, 0)
        return arguments

    return accumulated(perhaps_unbatched)


def convolution_backward(draw: Draw) -> Arguments:
    while True:
        arguments = convolution(draw)
        if not (results := draw.reference("convolution", arguments)):
            draw.dtype = draw.any_dtype(1)
            continue
        shape = results[0].shape
        return arguments | {
            "grad_output": in_any_format(draw, shape),
            "bias_sizes": [shape[1]],
            # For the bias alone, PyTorch returns the weight's gradient too in some dtypes.
            "output_mask": [draw.chance(0.8), *draw.choice(MASKS)],
        }


def col2im(draw: Draw) -> Arguments:
    options, taps, image = window(draw, 2)
    axes = zip(image, taps, options["stride"], options["padding"], options["dilation"], strict=True)
    columns = math.prod((n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes)
    batch = [draw.length(3)] if draw.chance(0.7) else []
    rows = draw.randint(1, MOST_CHANNELS[draw.scale]) * math.prod(taps)
    return options | {
        "self": draw.tensor([*batch, rows, columns]),
        "output_size": image,
        "kernel_size": taps,
    }


ROWS = {
    "col2im": accumulated(col2im),
    **{f"conv{n}d": of_rank(n, transposed=False) for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": of_rank(n, transposed=True) for n in (1, 2, 3)},
    "convolution": accumulated(convolution),
    "convolution_backward": accumulated(convolution_backward),
}
