"""Cases as PyTorch's own values, and its operators."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from harness.torch_wire import from_wire, name_of

from .cases import Signature, describe, draw_arguments, leaves, map_leaves, start_draw
from .hint import Arguments
from .tensor import DType, Named, Tensor

REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


class Operator(Signature):
    """An overload with PyTorch's implementation of it."""

    def __init__(self, name: str) -> None:
        base, _, overload = name.removeprefix("aten::").partition(".")
        self.function = getattr(getattr(torch.ops.aten, base), overload or "default")
        self.schema: torch.FunctionSchema = self.function._schema
        super().__init__(str(self.schema))

    def run(self, arguments: Arguments) -> list[Any]:
        """One value for each return of the schema."""
        positional, keywords = self.split(arguments)
        result = self.function(*positional, **keywords)
        return [result] if len(self.schema.returns) == 1 else list(result or ())


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def to_torch(arguments: Arguments) -> Arguments:
    """Fresh copies. A tensor that is given twice stays one tensor."""

    @functools.cache
    def copy(tensor: Tensor) -> torch.Tensor:
        storage = from_wire(tensor.to_wire() | {"shape": [len(tensor.storage)]}).clone()
        return storage.as_strided(tensor.shape, tensor.strides, tensor.offset)

    def convert(value: Any) -> Any:
        if isinstance(value, Tensor):
            return copy(value)
        return getattr(torch, value) if isinstance(value, Named) else value

    return dict(map_leaves(convert, arguments))


def from_torch(tensor: torch.Tensor) -> Tensor:
    values = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return Tensor.of(values.numpy(), DType(name_of(tensor.dtype)))


def reference(name: str, arguments: Arguments) -> list[Tensor]:
    operator = Operator(name)
    try:
        results = operator.run(to_torch(operator.taken_from(arguments)))
    except REFUSALS:
        return []
    return [from_torch(tensor) for tensor in tensors_in(results)]


@dataclass
class Case:
    operator: Operator
    drawn: Arguments

    def __post_init__(self) -> None:
        self.arguments = to_torch(self.drawn)

    def __str__(self) -> str:
        return describe(self.drawn)


def make_case(operator: Operator, seed: int, index: int) -> Case:
    return Case(operator, draw_arguments(start_draw(operator, seed, index, reference), operator))
