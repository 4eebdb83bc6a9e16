"""Pooling, padding and resampling."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, Values, accumulated, moved
from conformance.tensor import DType, Tensor, is_float

Maker = Callable[[Draw], Arguments]


def images(draw: Draw, dims: int, *, batch: float = 0.75) -> Tensor:
    """Channels and `dims` more dimensions, perhaps with a batch, and then often channels last."""
    if not draw.chance(batch):
        image = draw.tensor(draw.shape(dims + 1))
        # PyTorch's formats for a volume with no batch differ by operator. opd's is contiguous.
        return (
            image.contiguous()
            if dims == 3 and min(image.strides[:2]) <= image.strides[3]
            else image
        )
    shape = [draw.choice([1, 1, 2]), *draw.shape(dims + 1)]
    if draw.chance(0.6):
        return draw.tensor(shape)
    return draw.tensor([shape[0], *shape[2:], shape[1]]).movedim(-1, 1)


def sliding(dims: int, *, dilates: bool = False) -> Maker:
    def arguments(draw: Draw) -> Arguments:
        self = images(draw, dims)
        most = draw.choice([3, 3, 3, 5, 9])
        kernel = [draw.randint(1, min(most, n + 1)) for n in self.shape[-dims:]]
        stride = [draw.randint(1, most) for _ in kernel]
        if draw.chance(0.15):
            kernel = [draw.randint(n // 2 + 1, n + 1) for n in self.shape[-dims:]]
            stride = [draw.randint(k // 3 + 1, k) for k in kernel]
        return {
            "self": self,
            "kernel_size": kernel,
            "stride": [] if draw.chance(0.2) else stride,
            "padding": [draw.randint(0, k // 2) for k in kernel],
            "dilation": [draw.choice([1, 1, 1, 2, 3]) if dilates else 1 for _ in kernel],
            "ceil_mode": draw.chance(0.4),
        }

    return arguments


def avg_pool3d(draw: Draw) -> Arguments:
    given = sliding(3)(draw)
    kernel = list(map(min, given["kernel_size"], given["self"].shape[-3:]))
    return given | {"kernel_size": kernel, "padding": [draw.randint(0, k // 2) for k in kernel]}


def max_pool(dims: int) -> Maker:
    """With channels last, PyTorch counts positions in integers as narrow as the elements. In three
    dimensions it leaves the depth out of the index of a window with nothing above the lowest."""

    def arguments(draw: Draw) -> Arguments:
        given = sliding(dims, dilates=True)(draw)
        self = given["self"]
        if self.ndim != dims + 2 or self.strides[1] > self.strides[-1]:
            return given
        if not is_float(self.dtype) and self.storage.itemsize < 4:
            given["self"] = self.clone(DType.int32)
        if dims == 3:
            given["self"] = given["self"].holding(np.maximum(given["self"].values, -100))
            pairs = zip(given["padding"], given["dilation"], strict=True)
            given["padding"] = [padding * (dilation == 1) for padding, dilation in pairs]
        return given

    return arguments


def other_sizes(draw: Draw, self: Tensor, dims: int) -> list[int]:
    return [
        draw.choice([1, n, 2 * n, *draw.choices(range(1, 2 * n + 3), k=5)])
        for n in self.shape[-dims:]
    ]


def adaptive(dims: int) -> Maker:
    def arguments(draw: Draw) -> Arguments:
        self = images(draw, dims)
        sizes = [1] * dims if draw.chance(0.2) else other_sizes(draw, self, dims)
        return {"self": self, "output_size": sizes}

    return arguments


def backward(forward: Maker, name: str) -> Maker:
    """Adds a gradient, and any indices, for the result of the operator `name`."""

    def arguments(draw: Draw) -> Arguments:
        given = forward(draw)
        result, *rest = draw.reference(name, given) or [given["self"]]  # or else an error's case
        for indices in rest:
            # PyTorch writes wherever an index points, and a window with no taps points outside.
            last = math.prod(given["self"].shape[-2:]) - 1
            given["indices"] = indices.holding(indices.values.clip(0, last))
        return given | {"grad_output": draw.tensor(result.shape)}

    return arguments


def padded(dims: int) -> Maker:
    def arguments(draw: Draw) -> Arguments:
        self = images(draw, dims)
        sizes = [n for n in reversed(self.shape[-dims:]) for _ in range(2)]
        cuts = draw.chance(0.3)
        widths = [draw.randint(-min(n // 2, 3) * cuts, min(max(n - 1, 1), 12)) for n in sizes]
        return {"self": self, "padding": widths}

    return arguments


def constant_pad_nd(draw: Draw) -> Arguments:
    self = images(draw, 2) if draw.chance(0.3) else draw.tensor(draw.shape())
    least = draw.choice([0, 0, -2])
    pad = [draw.randint(least, least + 3) for _ in range(2 * draw.randint(0, self.ndim))]
    return {"self": self, "pad": pad}


def upsample(draw: Draw) -> Arguments:
    if draw.chance(0.15):
        draw.dtype = DType.uint8
    given = {"input": images(draw, 2, batch=0.97)}
    if draw.chance(0.5):
        return given | {"output_size": other_sizes(draw, given["input"], 2), "scale_factors": None}
    factors = [draw.choice([0.5, 1.0, 2.0, *(draw.uniform(0.4, 2.5) for _ in "abc")]) for _ in "hw"]
    return given | {"output_size": None, "scale_factors": factors}


def grid_sampler_2d(draw: Draw) -> Arguments:
    pixels = images(draw, 2, batch=0.97)
    return {
        "input": pixels,
        "grid": draw.tensor([pixels.shape[0], draw.length(17), draw.length(33), 2]),
        "interpolation_mode": draw.randint(0, 2),
        "padding_mode": draw.randint(0, 2),
    }


ROWS = {
    "_adaptive_avg_pool2d": accumulated(adaptive(2)),
    "_adaptive_avg_pool2d_backward": replace(
        accumulated(backward(adaptive(2), "_adaptive_avg_pool2d")),
        unchecked=("grad_output", "self"),
    ),
    "_adaptive_avg_pool3d": accumulated(adaptive(3)),
    "adaptive_avg_pool1d": accumulated(adaptive(1)),
    "adaptive_avg_pool2d": accumulated(adaptive(2)),
    "avg_pool1d": accumulated(sliding(1)),
    "avg_pool2d": accumulated(sliding(2)),
    "avg_pool2d_backward": accumulated(backward(sliding(2), "avg_pool2d")),
    "avg_pool3d": accumulated(avg_pool3d),
    "constant_pad_nd": moved(constant_pad_nd),
    "grid_sampler_2d": replace(
        accumulated(grid_sampler_2d), unchecked=("interpolation_mode", "padding_mode")
    ),
    "max_pool2d": moved(max_pool(2)),
    "max_pool2d_with_indices": moved(max_pool(2)),
    "max_pool2d_with_indices_backward": replace(
        accumulated(backward(max_pool(2), "max_pool2d_with_indices")),
        unchecked=("indices",),
    ),
    "max_pool3d": moved(max_pool(3)),
    "max_pool3d_with_indices": moved(max_pool(3)),
    "reflection_pad1d": moved(padded(1)),
    "reflection_pad2d": moved(padded(2)),
    "reflection_pad3d": moved(padded(3)),
    "replication_pad1d": moved(padded(1)),
    "replication_pad2d": moved(padded(2)),
    "replication_pad3d": moved(padded(3)),
    "upsample_bilinear2d": accumulated(upsample),
    "upsample_nearest2d": Hint(Values.MOVED, upsample, floats=0.9),
}
