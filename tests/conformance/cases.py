"""Turns a schema and a seed into the arguments of one call."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from harness.torch_wire import name_of, storage_of

from .draw import Draw, Shape
from .hint import Arguments, Hint, Values
from .hints import HINTS

FORMATS = [torch.contiguous_format, torch.preserve_format, torch.channels_last]
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


class Operator:
    """An overload, as in "aten::add.Tensor", with PyTorch's implementation of it."""

    def __init__(self, name: str) -> None:
        base, _, overload = name.removeprefix("aten::").partition(".")
        self.name = name
        self.overload = f"aten::{base}.{overload or 'default'}"
        self.function = getattr(getattr(torch.ops.aten, base), overload or "default")
        self.schema: torch.FunctionSchema = self.function._schema
        family = base if base.endswith("__") else base.removesuffix("_")
        self.hint = HINTS.get(f"{base}.{overload}") or HINTS.get(family, Hint())
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(base)
        self.written = [a.name for a in self.schema.arguments if a.is_write]

    def split(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """As many by position as can be, and the rest by keyword."""
        positional, keywords = [], dict(arguments)
        for parameter in self.schema.arguments:
            if parameter.kwarg_only or parameter.name not in keywords:
                break
            positional.append(keywords.pop(parameter.name))
        return positional, keywords

    def run(self, arguments: Arguments) -> list[Any]:
        """One value for each return of the schema."""
        positional, keywords = self.split(arguments)
        result = self.function(*positional, **keywords)
        return [result] if len(self.schema.returns) == 1 else list(result or ())


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(function, item) for item in value]
    return function(value)


def describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)
    text = f"{name_of(value.dtype)}{list(value.shape)}"
    if not value.is_contiguous():
        text += f" strides {list(value.stride())}"
    return text + (f" {value.tolist()}" if 0 < value.numel() <= 6 else "")


@dataclass
class Case:
    operator: Operator
    arguments: Arguments

    def __str__(self) -> str:
        shown = map_leaves(describe, self.arguments)
        return ", ".join(f"{name}={value}" for name, value in shown.items()).replace("'", "")


def draw_tensor(draw: Draw, shape: Shape) -> torch.Tensor:
    dtype = draw.any_dtype() if draw.chance(0.3) else None
    return draw.tensor([] if draw.chance(0.1) else draw.broadcastable(shape), dtype)


def draw_value(draw: Draw, name: str, kind: str, shape: Shape) -> Any:
    """A value of the type `kind`, for a call whose tensors broadcast to `shape`."""
    if kind.startswith("Optional["):
        return None if draw.chance(0.3) else draw_value(draw, name, kind[9:-1], shape)
    if kind == "List[int]":
        return draw.dims(len(shape)) if "dim" in name else draw.shape()
    if kind.startswith("List["):
        return [draw_value(draw, name, kind[5:-1], shape) for _ in range(draw.randint(1, 3))]
    makers: dict[str, Callable[[], Any]] = {
        "Tensor": lambda: draw_tensor(draw, shape),
        "number": draw.number,
        "int": lambda: draw.dim(len(shape)) if "dim" in name else draw.randint(-1, 4),
        "float": draw.random,
        "bool": lambda: name != "pin_memory" and draw.chance(0.5),
        "str": lambda: "unknown",
        "ScalarType": lambda: draw.any_dtype(0.7),
        "Layout": lambda: torch.strided,
        "Generator": lambda: None,
        "Device": lambda: torch.device("cpu"),
        "MemoryFormat": lambda: FORMATS[draw.randrange(3 if len(shape) == 4 else 2)],
    }
    return makers[kind]()


def draw_out(draw: Draw, result: torch.Tensor, inputs: list[torch.Tensor]) -> torch.Tensor:
    """Somewhere to put `result`: a tensor that fits, one to resize, or one of the inputs."""
    fitting = [tensor for tensor in inputs if tensor.shape == result.shape]
    if fitting and draw.chance(0.2):
        return draw.choice(fitting)
    dtype = draw.any_dtype() if draw.chance(0.2) else result.dtype
    return draw.tensor([0] if draw.chance(0.2) else list(result.shape), dtype)


def add_outs(draw: Draw, operator: Operator, arguments: Arguments) -> None:
    names = [parameter.name for parameter in operator.schema.arguments if parameter.is_out]
    if not names:
        return
    if set(names) <= set(operator.hint.unchecked):
        arguments |= {name: torch.empty(0, dtype=torch.float64) for name in names}
        return
    for dtype in draw.dtype, torch.bool, draw.dtype:  # if none will do, the case is one of an error
        outs = {name: torch.empty(0, dtype=dtype) for name in names}
        with contextlib.suppress(*REFUSALS):
            operator.run(copy.deepcopy(arguments) | outs)
            break
    inputs = tensors_in(arguments)
    arguments |= {name: draw_out(draw, out, inputs) for name, out in outs.items()}
    if operator.hint.contiguous_out:
        arguments |= {name: arguments[name].contiguous() for name in outs}


def separate_written(operator: Operator, arguments: Arguments) -> None:
    """Replaces a written tensor that repeats its elements, or that is also another argument."""
    for name in operator.written:
        tensor = arguments[name]
        if 0 in tensor.stride() or sum(other is tensor for other in arguments.values()) > 1:
            arguments[name] = tensor.clone(memory_format=torch.contiguous_format)


def avoid_undefined_casts(operator: Operator, arguments: Arguments) -> None:
    """A float that is out of an integer's range has no defined conversion."""
    targets = [leaf for leaf in leaves(arguments) if isinstance(leaf, torch.dtype)]
    targets += [t.dtype for t in tensors_in([arguments.get(name) for name in operator.written])]
    if any(not dtype.is_floating_point and dtype != torch.bool for dtype in targets):
        for tensor in tensors_in(arguments):
            if tensor.is_floating_point():
                storage_of(tensor).nan_to_num_().abs_().clamp_(max=100)


def make_case(operator: Operator, seed: int, index: int) -> Case:
    """The same arguments for the same seed and index, whatever else is run."""
    hint = operator.hint
    draw = Draw(
        f"{seed} {operator.name} {index}",
        floats=hint.floats,
        extremes=hint.values != Values.ACCUMULATED,
    )
    hinted = hint.arguments(draw)
    shape = next((list(tensor.shape) for tensor in tensors_in(hinted)), draw.shape())
    parameters = [parameter for parameter in operator.schema.arguments if not parameter.is_out]
    arguments: Arguments = {}
    for parameter in parameters:
        name, kind = parameter.name, str(parameter.real_type)
        if name in hinted:
            arguments[name] = hinted[name]
        elif kind == "Tensor" and not arguments:
            whole = parameter.is_write or draw.chance(0.8)
            arguments[name] = draw.tensor(shape if whole else draw.broadcastable(shape))
        elif kind == "Tensor" and operator.takes_numbers and draw.chance(0.2):
            arguments[name] = draw.number()
        elif kind == "Tensor" and tensors_in(arguments.get("self")) and draw.chance(0.05):
            arguments[name] = arguments["self"]
        elif not parameter.has_default_value() or draw.chance(0.5):
            arguments[name] = draw_value(draw, name, kind, shape)
    checked = [parameter for parameter in parameters if parameter.name not in hint.unchecked]
    if checked and draw.chance(0.12):  # one that ignores the others, which is usually an error
        spoilt = draw.choice(checked)
        draw.scale = "small"
        arguments[spoilt.name] = draw_value(draw, spoilt.name, str(spoilt.real_type), draw.shape())
    add_outs(draw, operator, arguments)
    if hint.unguarded:
        separate_written(operator, arguments)
    avoid_undefined_casts(operator, arguments)
    return Case(operator, arguments)
