"""Gathers, scatters, sorting, embeddings and the likelihood loss."""

import math
from collections.abc import Callable
from dataclasses import replace

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, Hint, Values, moved
from conformance.tensor import DType, Tensor, is_float

BAD_INDEX = (
    r"(?i)index.* out of (bounds|range)|Target .* out of bounds|out of DATA bounds"
    r"|Number of elements of source|Expected idx|offsets\[|valid range|shape mismatch"
)


def index(draw: Draw, shape: Shape, length: int, *, wraps: bool = False) -> Tensor:
    """Indices into `length` elements, with any strides, and rarely one out of range."""
    tensor = draw.tensor(shape, DType.int32 if draw.chance(0.15) else DType.int64)
    storage = tensor.storage
    storage[:] = draw.generator.integers(-length if wraps else 0, max(length, 1), len(storage))
    if draw.chance(0.04):
        storage[draw.randrange(len(storage))] = draw.choice([length, -length - 1])
    return tensor


def wrapped(indices: Tensor, length: int) -> Tensor:
    return indices.holding(indices.values % length)


def table(draw: Draw, least_rank: int = 0) -> tuple[Shape, int]:
    shape = draw.shape(draw.randint(least_rank, 4))
    return shape, draw.dim(len(shape))


def elements(draw: Draw) -> Arguments:
    shape, dim = table(draw)
    chosen = [n if draw.chance(0.7) else draw.randint(min(n, 1), n) for n in shape]
    if shape and draw.chance(0.3):
        chosen[dim] += draw.randint(1, 5)
    return {
        "self": draw.tensor(shape),
        "dim": dim,
        "index": index(draw, chosen, shape[dim] if shape else 1),
        "src": draw.tensor([n + draw.chance(0.2) for n in chosen]),
        "reduce": draw.choice(["sum", "prod", "mean", "amax", "amin"]),
    }


def slices(draw: Draw) -> Arguments:
    shape, dim = table(draw)
    length = shape[dim] if shape else 1
    count = draw.randint(0, 2 * length) if shape else 1
    source = [count if d == dim % len(shape) else n for d, n in enumerate(shape)]
    chosen = index(draw, [] if count == 1 and draw.chance(0.5) else [count], length)
    return {"self": draw.tensor(shape), "dim": dim, "index": chosen, "source": draw.tensor(source)}


def subscript(draw: Draw) -> Arguments:
    shape, _ = table(draw, 1)
    common = [draw.length(9) for _ in range(draw.randint(0, 2))]
    indices: list[Tensor | None] = []
    if draw.chance(0.25):
        first = draw.randrange(len(shape))
        mask = draw.tensor(shape[first : draw.randint(first + 1, len(shape))], DType.bool)
        indices = [*[None] * first, mask]
    else:
        for length in shape[: draw.randint(1, len(shape))]:
            chosen = index(draw, draw.broadcastable(common), length, wraps=True)
            indices.append(chosen if draw.chance(0.6) else None)
        if all(item is None for item in indices):
            indices[-1] = chosen
    tensor = draw.tensor(shape)
    results = draw.reference("index.Tensor", {"self": tensor, "indices": indices})
    selected = results[0].shape if results else []
    return {"self": tensor, "indices": indices, "values": draw.tensor(draw.broadcastable(selected))}


def has_mask(arguments: Arguments) -> bool:
    masks = (DType.bool, DType.uint8)
    return any(
        item is not None and item.dtype in masks and item.ndim for item in arguments["indices"]
    )


def masked(draw: Draw) -> Arguments:
    shape = draw.shape()
    return {
        "self": draw.tensor(shape if draw.chance(0.8) else draw.broadcastable(shape)),
        "mask": draw.tensor(draw.broadcastable(shape), DType.bool),
        "source": draw.tensor(shape if draw.chance(0.7) else [math.prod(shape) // 2 + 1]),
    }


def embedding(draw: Draw) -> Arguments:
    rows, columns = draw.shape(2)
    shape = [draw.length(min(40, 10**6 // (columns + 1))), draw.length(4)][: draw.randint(0, 2)]
    return {
        "weight": draw.tensor([rows, columns]),
        "indices": index(draw, shape, rows),
        "grad_output": draw.tensor([*shape, columns]),
    }


def embedding_backward(draw: Draw) -> Arguments:
    """PyTorch doesn't check these indices, so all are in range."""
    arguments, rows = embedding(draw), draw.length() + 1
    indices = wrapped(arguments["indices"], rows)
    padding = draw.randrange(-1, rows)
    scales = is_float(draw.dtype) and draw.chance(0.5)
    return arguments | {
        "indices": indices,
        "num_weights": rows,
        "padding_idx": padding,
        "scale_grad_by_freq": scales,
    }


def bag(draw: Draw) -> Arguments:
    rows, columns, count = draw.length() + 1, draw.length(), draw.length() * draw.randint(1, 9)
    starts = sorted(
        [0, *(draw.randint(0, count) for _ in range(draw.length(draw.choice([3, 40]))))]
    )
    closed, mode = draw.chance(0.4), draw.randrange(3)
    return {
        "weight": draw.tensor([rows, columns]),
        "indices": wrapped(index(draw, [count], rows), rows),
        "offsets": Tensor.of(starts + [count] * closed, draw.choice([DType.int32, DType.int64])),
        "mode": mode,
        "per_sample_weights": draw.tensor([count]) if mode == 0 and draw.chance(0.5) else None,
        "include_last_offset": closed,
        "padding_idx": draw.choice([-1, draw.randrange(rows)]),
    }


def likelihood(draw: Draw) -> Arguments:
    shape = draw.shape(1 if draw.chance(0.15) else 2)
    reduction = draw.randrange(3)
    weight = draw.tensor(shape[-1:])
    weight = weight.holding(abs(weight.values))
    return {
        "self": draw.tensor(shape),
        "target": index(draw, shape[:-1], shape[-1]).clone(DType.int64),
        "weight": weight if draw.chance(0.5) else None,
        "reduction": reduction,
        "ignore_index": draw.choice([-100, 0, 1]),
        "grad_output": draw.tensor([] if reduction else shape[:-1]),
        "total_weight": Tensor.of(draw.uniform(0.5, 9), draw.dtype),
    }


def likelihood_backward(draw: Draw) -> Arguments:
    """PyTorch doesn't always check these targets, so all are in range."""
    while not (arguments := likelihood(draw))["self"].shape[-1]:
        continue
    return arguments | {"target": wrapped(arguments["target"], arguments["self"].shape[-1])}


def ranking(draw: Draw) -> Arguments:
    shape, dim = table(draw)
    length = shape[dim] if shape else 1
    k = draw.randint(0, min(length, draw.choice([2, 8, 50, length])))
    return {"self": draw.tensor(shape), "dim": dim, "k": k}


def indexed(arguments: Callable[[Draw], Arguments], values: Values = Values.MOVED) -> Hint:
    return Hint(values, arguments, bad_elements=BAD_INDEX)


def summed(arguments: Callable[[Draw], Arguments], floats: float = 0.65) -> Hint:
    return replace(indexed(arguments, Values.ACCUMULATED), floats=floats)


ROWS = {
    "_embedding_bag": replace(
        summed(bag, 0.95), unchecked=("offsets", "indices", "mode", "include_last_offset")
    ),
    "argsort": moved(ranking),
    "embedding": indexed(embedding),
    "embedding_dense_backward": replace(
        summed(embedding_backward, 0.95), unchecked=("indices", "num_weights", "scale_grad_by_freq")
    ),
    "gather": indexed(elements),
    "index": replace(indexed(subscript), data_shaped=has_mask),
    "index_add": summed(slices),
    "index_copy": indexed(slices),
    "index_put": summed(subscript),
    "index_select": indexed(slices),
    "masked_scatter": indexed(masked),
    "masked_select": replace(moved(masked), data_shaped=lambda _: True),
    "nll_loss_backward": replace(summed(likelihood_backward, 0.95), unchecked=("self", "target")),
    "nll_loss_forward": summed(likelihood, 0.95),
    "nonzero": replace(moved(), data_shaped=lambda _: True),
    "scatter": indexed(elements),
    "scatter_add": summed(elements),
    "scatter_reduce": summed(elements),
    "sort": moved(ranking),
    "topk": moved(ranking),
}
