"""Turns a schema and a seed into the arguments of one call. It needs no PyTorch."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .draw import Draw, Reference, Shape
from .hint import Arguments, Hint, Values
from .hints import HINTS
from .tensor import DType, Format, Tensor, is_float

FORMATS = [Format.contiguous_format, Format.preserve_format, Format.channels_last]
TAKE_NUMBERS = ("_to_copy", "add", "copy", "div", "floor_divide", "mul", "sub", "to")


class MismatchError(Exception):
    """How the daemon differs from what is expected."""


@dataclass
class Parameter:
    name: str
    kind: str  # as in "int[]?"
    is_write: bool
    keyword_only: bool
    has_default: bool

    @property
    def is_out(self) -> bool:
        return self.is_write and self.keyword_only


def parse_parameters(schema: str) -> Iterator[Parameter]:
    text = schema[schema.index("(") + 1 : schema.rindex(") -> ")]
    star = re.search(r"\*, ", text)
    for found in re.finditer(r"(\w+)(\(.*?\))?([][\d?]*) (\w+)(=)?", text):
        base, alias, suffix, name, default = found.groups("")
        kind = base.replace("SymInt", "int") + re.sub(r"\d", "", suffix)
        late = star is not None and found.start() > star.start()
        yield Parameter(name, kind, "!" in alias, late, bool(default))


class Signature:
    """An overload, as in "aten::add.Tensor", with its hint."""

    def __init__(self, schema: str) -> None:
        self.name = schema.partition("(")[0]
        base, _, overload = self.name.removeprefix("aten::").partition(".")
        self.overload = f"aten::{base}.{overload or 'default'}"
        self.family = base if base.endswith("__") else base.removesuffix("_")
        self.hint = HINTS.get(f"{base}.{overload}") or HINTS.get(self.family, Hint())
        self.parameters = list(parse_parameters(schema))
        self.written = [parameter.name for parameter in self.parameters if parameter.is_write]
        self.outs = [parameter.name for parameter in self.parameters if parameter.is_out]

    def taken_from(self, arguments: Arguments) -> Arguments:
        return {p.name: arguments[p.name] for p in self.parameters if p.name in arguments}

    def split(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """As many by position as can be, and the rest by keyword."""
        positional, keywords = [], dict(arguments)
        for parameter in self.parameters:
            if parameter.keyword_only or parameter.name not in keywords:
                break
            positional.append(keywords.pop(parameter.name))
        return positional, keywords


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def spliced(results: list[Any]) -> list[Any]:
    """A call's results, with the items of each list in its place."""
    return [
        item for result in results for item in (result if isinstance(result, list) else [result])
    ]


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(function, item) for item in value]
    return function(value)


def describe(arguments: Arguments) -> str:
    shown = map_leaves(str, arguments)
    return ", ".join(f"{name}={value}" for name, value in shown.items()).replace("'", "")


def draw_tensor(draw: Draw, shape: Shape) -> Tensor:
    dtype = draw.any_dtype() if draw.chance(0.3) else None
    return draw.tensor([] if draw.chance(0.1) else draw.broadcastable(shape), dtype)


def draw_value(draw: Draw, name: str, kind: str, shape: Shape) -> Any:
    """A value of the type `kind`, for a call whose tensors broadcast to `shape`."""
    if kind.endswith("?"):
        return None if draw.chance(0.3) else draw_value(draw, name, kind[:-1], shape)
    if kind == "int[]":
        return draw.dims(len(shape)) if "dim" in name else draw.shape()
    if kind.endswith("[]"):
        return [draw_value(draw, name, kind[:-2], shape) for _ in range(draw.randint(1, 3))]
    makers: dict[str, Callable[[], Any]] = {
        "Tensor": lambda: draw_tensor(draw, shape),
        "Scalar": draw.number,
        "int": lambda: draw.dim(len(shape)) if "dim" in name else draw.randint(-1, 4),
        "float": draw.random,
        "bool": lambda: name != "pin_memory" and draw.chance(0.5),
        "str": lambda: "unknown",
        "ScalarType": lambda: draw.any_dtype(0.7),
        "Layout": lambda: Format.strided,
        "Generator": lambda: None,
        "Device": lambda: "cpu",
        "MemoryFormat": lambda: FORMATS[draw.randrange(3 if len(shape) == 4 else 2)],
    }
    return makers[kind]()


def draw_out(draw: Draw, result: Tensor, inputs: list[Tensor]) -> Tensor:
    """Somewhere to put `result`: a tensor that fits, one to resize, or one of the inputs."""
    fitting = [tensor for tensor in inputs if tensor.shape == result.shape]
    if fitting and draw.chance(0.2):
        return draw.choice(fitting)
    dtype = draw.any_dtype() if draw.chance(0.2) else result.dtype
    return draw.tensor([0] if draw.chance(0.2) else list(result.shape), dtype)


def add_outs(draw: Draw, operator: Signature, arguments: Arguments) -> None:
    names = operator.outs
    if set(names) <= set(operator.hint.unchecked):
        arguments |= {name: Tensor.of([], DType.float64) for name in names}
        return
    for dtype in draw.dtype, DType.bool, draw.dtype:  # if none will do, the case is one of an error
        outs = {name: Tensor.of([], dtype) for name in names}
        if results := draw.reference(operator.name, arguments | outs):
            outs = dict(zip(names, results, strict=True))
            break
    inputs = tensors_in(arguments)
    arguments |= {name: draw_out(draw, out, inputs) for name, out in outs.items()}
    if operator.hint.contiguous_out:
        arguments |= {name: arguments[name].contiguous() for name in outs}


def separate_written(operator: Signature, arguments: Arguments) -> None:
    """Replaces a written tensor that repeats its elements, or that is also another argument."""
    for name in operator.written:
        tensor = arguments[name]
        if 0 in tensor.strides or sum(other is tensor for other in arguments.values()) > 1:
            arguments[name] = tensor.contiguous()


def avoid_undefined_casts(operator: Signature, arguments: Arguments) -> None:
    """A float that is out of an integer's range has no defined conversion."""
    targets = [leaf for leaf in leaves(arguments) if isinstance(leaf, DType)]
    targets += [t.dtype for t in tensors_in([arguments.get(name) for name in operator.written])]
    if any(not is_float(dtype) and dtype != DType.bool for dtype in targets):
        for tensor in tensors_in(arguments):
            if is_float(tensor.dtype):
                tensor.storage[:] = np.abs(np.nan_to_num(tensor.storage)).clip(max=100)


def start_draw(operator: Signature, seed: int, index: int, reference: Reference) -> Draw:
    """The same for the same seed and index, whatever else is run."""
    return Draw(
        f"{seed} {operator.name} {index}",
        reference,
        floats=operator.hint.floats,
        extremes=operator.hint.values != Values.ACCUMULATED,
    )


def draw_arguments(draw: Draw, operator: Signature) -> Arguments:
    hint = operator.hint
    hinted = hint.arguments(draw)
    shape = next((list(tensor.shape) for tensor in tensors_in(hinted)), draw.shape())
    parameters = [parameter for parameter in operator.parameters if not parameter.is_out]
    arguments: Arguments = {}
    for parameter in parameters:
        name, kind = parameter.name, parameter.kind
        if name in hinted:
            arguments[name] = hinted[name]
        elif kind == "Tensor" and not arguments:
            whole = parameter.is_write or draw.chance(0.8)
            arguments[name] = draw.tensor(shape if whole else draw.broadcastable(shape))
        elif kind == "Tensor" and operator.family in TAKE_NUMBERS and draw.chance(0.2):
            arguments[name] = draw.number()
        elif kind == "Tensor" and tensors_in(arguments.get("self")) and draw.chance(0.05):
            arguments[name] = arguments["self"]
        elif not parameter.has_default or draw.chance(0.5):
            arguments[name] = draw_value(draw, name, kind, shape)
    checked = [parameter for parameter in parameters if parameter.name not in hint.unchecked]
    if checked and draw.chance(0.12):  # one that ignores the others, which is usually an error
        spoilt = draw.choice(checked)
        draw.scale = "small"
        arguments[spoilt.name] = draw_value(draw, spoilt.name, spoilt.kind, draw.shape())
    add_outs(draw, operator, arguments)
    if hint.unguarded:
        separate_written(operator, arguments)
    avoid_undefined_casts(operator, arguments)
    return arguments
