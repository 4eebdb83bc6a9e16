"""What a schema cannot say: which shapes must agree, and how closely results must.

An operator with no row gets tensors that broadcast together, and dimensions within their rank.
A row serves every overload of its name and the in-place form. It draws only the arguments that
need it, and those that an overload lacks are dropped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from .draw import Draw

Arguments = dict[str, Any]


class Values(Enum):
    """How the elements of a result come about."""

    MOVED = auto()  # selected or cast, so they must be equal
    ROUNDED = auto()  # a few operations each
    ACCUMULATED = auto()  # sums, whose order is the kernel's choice
    UNSPECIFIED = auto()


@dataclass(frozen=True)
class Hint:
    values: Values = Values.ROUNDED
    arguments: Callable[[Draw], Arguments] = lambda _: {}
    floats: float = 0.65  # the share of cases, by which dtypes PyTorch accepts
    unchecked: tuple[str, ...] = ()  # arguments for which PyTorch takes nonsense, so none is drawn
    bad_elements: str = "ZeroDivisionError"  # matches PyTorch's refusals that depend on data
    data_shaped: Callable[[Arguments], bool] = lambda _: False  # so Meta must refuse the call
    also_writes: tuple[str, ...] = ()  # arguments that get computed values and are not returned
    unguarded: bool = False  # PyTorch writes to overlapping memory unchecked, so none is drawn
    contiguous_out: bool = False  # PyTorch mishandles any other `out`


def moved(arguments: Callable[[Draw], Arguments] = Hint.arguments) -> Hint:
    return Hint(Values.MOVED, arguments)


def accumulated(arguments: Callable[[Draw], Arguments] = Hint.arguments) -> Hint:
    return Hint(Values.ACCUMULATED, arguments, floats=0.9)
