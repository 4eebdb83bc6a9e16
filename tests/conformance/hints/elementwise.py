"""Elementwise operators."""

from conformance.draw import Draw
from conformance.hint import Arguments, Hint, moved
from conformance.tensor import DType, is_float


def where(draw: Draw) -> Arguments:
    shape = draw.shape()
    dtypes = {"condition": DType.bool, "self": None, "other": draw.choice([None, draw.any_dtype()])}
    return {name: draw.tensor(draw.broadcastable(shape), dtype) for name, dtype in dtypes.items()}


def scaled_sum(draw: Draw) -> Arguments:
    """If alpha times an extreme overflows, the result depends on whether the CPU fuses the two."""
    return {"alpha": draw.choice([1, 1, -1, 0, 0.5])} if draw.special else {}


def remainder(draw: Draw) -> Arguments:
    """Where the quotient overflows, PyTorch's vector code gives NaN."""
    draw.special = draw.special and not is_float(draw.dtype)
    return {}


def division(draw: Draw) -> Arguments:
    mode = draw.choice([None, "trunc", "floor"])
    return {"rounding_mode": mode} | (remainder(draw) if mode == "floor" else {})


def base_of_power(draw: Draw) -> Arguments:
    """For a base of 1, PyTorch fills an `out` of any dtype."""
    return {"self": draw.choice([0, 2, -3, -1, 0.5, 2.5, False])}


def masked_fill(draw: Draw) -> Arguments:
    """PyTorch still lets an expanded self be written, which opd refuses."""
    shape = draw.shape()
    self = draw.tensor(shape)
    return {
        "self": self.clone() if 0 in self.strides else self,
        "mask": draw.tensor(draw.broadcastable(shape), DType.bool),
    }


ROWS = {
    "__and__": Hint(floats=0.05),
    "__or__": Hint(floats=0.05),
    "__xor__": Hint(floats=0.05),
    "add": Hint(arguments=scaled_sum),
    "bitwise_and": Hint(floats=0.05),
    "bitwise_not": Hint(floats=0.05),
    "bitwise_or": Hint(floats=0.05),
    "bitwise_xor": Hint(floats=0.05),
    "clamp": Hint(floats=0.85),
    "div": Hint(arguments=division),
    "elu": Hint(floats=0.9),
    "fmod": Hint(arguments=remainder),
    "gelu": Hint(arguments=lambda draw: {"approximate": draw.choice(["none", "tanh"])}, floats=0.9),
    "leaky_relu": Hint(floats=0.9),
    "masked_fill": moved(masked_fill),
    "pow.Scalar_out": Hint(arguments=base_of_power),
    "remainder": Hint(arguments=remainder),
    "silu": Hint(floats=0.9),
    "sub": Hint(arguments=scaled_sum),
    "threshold_backward": Hint(unguarded=True),
    "where": moved(where),
}
