"""Softmax and the norms."""

import math
from collections.abc import Callable
from dataclasses import replace

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, Hint, accumulated
from conformance.tensor import DType, Tensor, is_float


def parameter_dtype(draw: Draw) -> DType:
    return DType.float32 if draw.chance(0.2) else draw.dtype


def affine(draw: Draw, shape: Shape, dtype: DType) -> Arguments:
    return {k: draw.tensor(shape, dtype) if draw.chance(0.7) else None for k in ("weight", "bias")}


def layer_norm(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    inner = shape[draw.randrange(len(shape)) :]
    eps = draw.choice([1e-5, 1e-3, 0.5])
    rest = affine(draw, inner, parameter_dtype(draw))
    return {"input": draw.tensor(shape), "normalized_shape": inner, "eps": eps} | rest


def native_layer_norm(draw: Draw) -> Arguments:
    """PyTorch's mean of a row with an infinity is that or NaN, by its position."""
    draw.special = False
    return layer_norm(draw)


def image(draw: Draw) -> Tensor:
    shape = draw.shape(draw.choice([2, 3, 4, 4, 5]))
    if len(shape) < 4 or draw.chance(0.6):
        return draw.tensor(shape)
    return draw.tensor(shape).movedim(-1, 1)


# PyTorch folds the mean into the bias in some of its paths. So where an infinity in a channel's
# parameters or statistics gives NaN, and where it gives an infinity, depends on the strides.
def batch_norm(draw: Draw, *, training: bool = False) -> Arguments:
    training |= draw.chance(0.5)
    draw.special &= not training
    source = image(draw)
    draw.special = False
    channels, dtype = [source.shape[1]], parameter_dtype(draw)
    variance = draw.tensor(channels, dtype).clone()
    return affine(draw, channels, dtype) | {
        "input": source,
        "running_mean": draw.tensor(channels, dtype).clone(),
        "running_var": variance.holding(variance.values * variance.values),
        "training": training,
        "eps": draw.choice([1e-3, 0.5]),
    }


def group_norm(draw: Draw) -> Arguments:
    draw.special = False
    source = image(draw)
    samples, channels, *pixels = source.shape
    groups = draw.choice([n for n in range(1, channels + 1) if channels % n == 0] or [1])
    sizes = {"N": samples, "C": channels, "HxW": math.prod(pixels), "group": groups}
    rest = affine(draw, [channels], parameter_dtype(draw))
    return {"input": source, "eps": draw.choice([1e-3, 0.5])} | sizes | rest


def gradient_of(draw: Draw, forward: Arguments, statistics: Shape) -> Arguments:
    if forward["weight"] is None and forward["bias"] is not None:
        forward["bias"] = forward["bias"].clone(
            draw.dtype
        )  # else PyTorch trips on the mixed dtypes
    given = [forward[k] for k in ("weight", "bias", "input") if forward[k] is not None]
    return forward | {
        "grad_out": draw.tensor(list(forward["input"].shape)),
        "mean": draw.tensor(statistics, given[0].dtype).contiguous(),
        "rstd": draw.tensor(statistics, given[0].dtype).contiguous(),
        "output_mask": [
            forward[k] is not None and draw.chance(0.8) for k in ("input", "weight", "bias")
        ],
    }


def layer_norm_backward(draw: Draw) -> Arguments:
    draw.special = False
    forward = layer_norm(draw)
    inner = len(forward["normalized_shape"])
    return gradient_of(draw, forward, [*forward["input"].shape[:-inner], *[1] * inner])


def group_norm_backward(draw: Draw) -> Arguments:
    forward = group_norm(draw)
    return gradient_of(draw, forward, [forward["N"], forward["group"]])


def log_softmax_backward(draw: Draw) -> Arguments:
    shape = draw.shape()
    output = draw.tensor(shape)
    if is_float(output.dtype):
        output = output.holding(-abs(output.values))
    return {"grad_output": draw.tensor(shape), "output": output, "input_dtype": draw.dtype}


def basic_softmax(draw: Draw) -> Arguments:
    return {"half_to_float": draw.chance(0.05)}


def trusting(arguments: Callable[[Draw], Arguments], *unchecked: str) -> Hint:
    """PyTorch would read past the end of these arguments, were they of another size."""
    return replace(accumulated(arguments), unchecked=unchecked, also_writes=RUNNING)


def no_stats(draw: Draw) -> Arguments:
    """The overload without running statistics crashes PyTorch unless it trains."""
    return batch_norm(draw, training=True)


RUNNING = ("running_mean", "running_var")
CHANNELS = ("input", "weight", "bias", *RUNNING)
GRADIENT = ("grad_out", "input", "mean", "rstd", "weight", "bias", "output_mask")

ROWS = {
    "_log_softmax": accumulated(basic_softmax),
    "_log_softmax_backward_data": trusting(log_softmax_backward, "grad_output", "output"),
    "_native_batch_norm_legit": trusting(no_stats, *CHANNELS, "training"),
    "_native_batch_norm_legit_no_training": trusting(batch_norm, *CHANNELS),
    "_softmax": accumulated(basic_softmax),
    "batch_norm": trusting(batch_norm),
    "layer_norm": accumulated(layer_norm),
    "log_softmax": accumulated(),
    "native_group_norm": accumulated(group_norm),
    "native_group_norm_backward": trusting(group_norm_backward, *GRADIENT, "N", "C", "group"),
    "native_layer_norm": accumulated(native_layer_norm),
    "native_layer_norm_backward": trusting(layer_norm_backward, *GRADIENT),
    "rms_norm": accumulated(layer_norm),
    "softmax": accumulated(),
}
