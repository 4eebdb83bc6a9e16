"""Factories and copies."""

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, Values, moved
from conformance.hints.views import subscript


def cat(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(1, 4))
    dim = draw.dim(len(shape))
    tensors = []
    many = draw.chance(0.15)
    for _ in range(draw.randint(17, 24) if many else draw.randint(1, 4)):
        part = list(shape)
        part[dim] = draw.randint(0, shape[dim] // (16 if many else 1) + 1)
        dtype = draw.any_dtype() if draw.chance(0.15) else None
        tensors.append(draw.tensor([0] if draw.chance(0.05) else part, dtype))
    return {"tensors": tensors, "dim": dim}


def arange(draw: Draw) -> Arguments:
    start, step = draw.number(), draw.choice([1, 2, -1, -3, 0.5, 0.1, -0.75])
    arguments = {"start": start, "end": start + step * draw.shape(1)[0], "step": step}
    # A value past the range of the dtype has no defined result.
    return arguments | ({} if draw.scale == "small" else {"dtype": None})


def stack(draw: Draw) -> Arguments:
    shape = draw.shape()
    dtypes = [draw.any_dtype() if draw.chance(0.1) else None for _ in range(draw.randint(1, 4))]
    return {"tensors": [draw.tensor(shape, d) for d in dtypes], "dim": draw.dim(len(shape) + 1)}


def empty_strided(draw: Draw) -> Arguments:
    model = draw.tensor(draw.shape())
    return {"size": list(model.shape), "stride": model.strides}


def repeat(draw: Draw) -> Arguments:
    shape = draw.shape()
    counts = draw.choices([0, 1, 2, 3], [1, 12, 5, 2], k=len(shape) + draw.randint(0, 1))
    return {"self": draw.tensor(shape), "repeats": counts}


def triangle(draw: Draw) -> Arguments:
    shape = draw.shape(draw.randint(2, 4))
    diagonal = draw.choice([0, 1, -1, draw.randint(-shape[-2] - 1, shape[-1] + 1)])
    tensor = draw.tensor(shape)
    # With two batch dimensions, PyTorch writes some expanded tensors and refuses others.
    expanded = len(shape) > 3 and 0 in tensor.strides
    return {"self": tensor.clone() if expanded else tensor, "diagonal": diagonal}


def select_scatter(draw: Draw) -> Arguments:
    given = subscript(draw)
    shape = list(given["self"].shape)
    del shape[given["dim"]]
    return given | {"src": draw.tensor(shape, draw.any_dtype() if draw.chance(0.1) else None)}


def slice_scatter(draw: Draw) -> Arguments:
    given = subscript(draw)
    shape, dim = list(given["self"].shape), given["dim"]
    shape[dim] = len(range(shape[dim])[given["start"] : given["end"] : given["step"]])
    return given | {"src": draw.tensor(shape)}


ROWS = {
    "_to_copy": moved(),
    "arange": Hint(arguments=arange),
    "cat": moved(cat),
    "clone": moved(),
    "copy": moved(),
    "empty": Hint(Values.UNSPECIFIED),
    "empty_like": Hint(Values.UNSPECIFIED),
    "empty_strided": Hint(Values.UNSPECIFIED, empty_strided),
    "fill": moved(),
    "flip": moved(),
    "full": moved(),
    "full_like": moved(),
    "lift_fresh_copy": moved(),
    "new_empty": Hint(Values.UNSPECIFIED),
    "new_full": moved(),
    "repeat": moved(repeat),
    "resize": Hint(Values.UNSPECIFIED),
    "scalar_tensor": moved(),
    "select_scatter": moved(select_scatter),
    "slice_scatter": moved(slice_scatter),
    "stack": moved(stack),
    "to": moved(),
    "tril": Hint(Values.MOVED, triangle, unchecked=("self",)),
    "triu": Hint(Values.MOVED, triangle, unchecked=("self",)),
}
