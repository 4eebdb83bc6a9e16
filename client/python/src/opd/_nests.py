"""A captured function's arguments and results: what about them a replay depends on."""

from __future__ import annotations

import enum
import struct
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import _arrays
from ._client import Client
from ._ops import Namespace, Operator, Ops
from ._tensor import Tensor

_DEEPEST = 32
MOST_VALUES = 1 << 14

_PLAIN = (type(None), bool, int, str, bytes, range, type(...))
_BY_IDENTITY = (
    *(type, enum.Enum, types.ModuleType, types.FunctionType),
    *(Client, Namespace, Operator, Ops),
)


class Unsupported(Exception):
    """A value that could change unseen, or that a replay could not make."""

    def __init__(self, value: object) -> None:
        super().__init__(type(value).__name__)


class Same:
    """Equal only for one object, which it doesn't keep alive if it can help it."""

    __slots__ = ("_id", "get")

    def __init__(self, value: object) -> None:
        self._id = id(value)
        self.get: Callable[[], object]
        try:
            self.get = weakref.ref(value)
        except TypeError:
            self.get = lambda: value

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and self._id == other._id and self.get() is other.get()


def _is_sequence(value: object) -> bool:
    named = isinstance(value, tuple) and hasattr(value, "_make") and not hasattr(value, "__dict__")
    return named or type(value) in (tuple, list)


def scalar(value: Any) -> tuple[Any, Any] | None:
    """For what can't change. 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    if type(value) in _PLAIN:
        return type(value), value
    if type(value) is float:
        return float, struct.pack("d", value)
    if isinstance(value, np.number | np.bool_):
        return type(value), value.tobytes()
    return (np.dtype, value) if isinstance(value, np.dtype) else None


class Arguments:
    """Of one call. Tensors in its tuples, lists and dicts are `inputs`, which any others like them
    may replace. Those that the function is seen to have by another way are `fixed`."""

    def __init__(self, nest: object) -> None:
        self.fixed: list[Tensor] = []
        self.definitions: list[object] = []  # its functions, modules and classes
        self._count = 0
        self._numbers: dict[int, int] = {}  # of the tensors and containers, as they were met
        self._tensors: list[Tensor] = []
        self.form = self._describe(nest, 0, inside_object=False)

    def settle(self, around: list[object]) -> None:
        """Finds the inputs and the key, given what else the function can reach."""
        self.fixed += [x for x in around if isinstance(x, Tensor)]
        known = {id(tensor) for tensor in self.fixed}
        self.inputs = [x for x in self._tensors if id(x) not in known]
        which = tuple(Same(x) if id(x) in known else None for x in self._tensors)
        self.key: Hashable = self.form, which, tuple(map(geometry, self._tensors + self.fixed))

    def is_same(self, other: Arguments) -> bool:
        return self.form == other.form and _has_same_items(self._tensors, other._tensors)

    def _describe(self, value: Any, depth: int, inside_object: bool) -> Hashable:
        self._count += 1
        if depth > _DEEPEST or self._count > MOST_VALUES:
            raise Unsupported(value)
        if (plain := scalar(value)) is not None:
            return plain
        if isinstance(value, Tensor) and inside_object:
            self.fixed.append(value)
            return Same(value)
        if isinstance(value, _BY_IDENTITY):
            self.definitions.append(value)
            return Same(value)
        if not isinstance(value, tuple):
            if id(value) in self._numbers:
                if inside_object and type(value) in (list, dict):
                    raise Unsupported(value)  # the run may get a copy of it in one place only
                return self._numbers[id(value)]
            self._numbers[id(value)] = len(self._numbers)
        if isinstance(value, Tensor):
            self._tensors.append(value)
            return Tensor
        if _is_sequence(value):
            return type(value), *[self._describe(x, depth + 1, inside_object) for x in value]
        if type(value) is dict:
            return dict, *[
                (self._describe(k, depth + 1, True), self._describe(x, depth + 1, inside_object))
                for k, x in value.items()
            ]
        if not has_only_attributes(value):
            raise Unsupported(value)
        self.definitions.append(type(value))
        return Same(value), self._describe(vars(value), depth + 1, inside_object=True)


def geometry(x: Tensor) -> Hashable:
    """What the function can learn of it with no request."""
    return x._dtype, x._device, x._shape, tuple(x._strides or ())


def has_only_attributes(value: object) -> bool:
    """Whether vars() has all of its state, which is so if its classes are written in Python."""
    if type(value) is types.SimpleNamespace:
        return True
    return (
        hasattr(value, "__dict__")
        and not _arrays.is_array(value)
        and type(value).__new__ is object.__new__
        and not any(vars(base).get("__slots__") for base in type(value).__mro__)
    )


class Substitution:
    """Copies those containers of a nest that hold a tensor to replace."""

    def __init__(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        self._replacements: dict[int, Any] = {id(old): new for old, new in pairs}
        self._originals: dict[int, Any] = {id(new): old for old, new in pairs}
        self._copies: list[tuple[Any, Any, Any]] = []  # an original, its copy, and that as it began

    def apply(self, value: Any) -> Any:
        if id(value) in self._replacements:
            return self._replacements[id(value)]
        if type(value) is dict:
            copy: Any = {k: self.apply(x) for k, x in value.items()}
        elif _is_sequence(value):
            copy = _like(value, [self.apply(x) for x in value])
        else:
            return value
        if _has_same_items(copy, value):
            return value
        self._replacements[id(value)], self._originals[id(copy)] = copy, value
        if not isinstance(value, tuple):
            self._copies.append((value, copy, copy.copy()))
        return copy

    def write_back(self) -> None:
        """Does to the originals what has been done to their copies."""
        for original, copy, before in self._copies:
            if _has_same_items(copy, before):
                continue
            if type(copy) is dict:
                original.clear()
                original.update({k: self.original(x) for k, x in copy.items()})
            else:
                original[:] = map(self.original, copy)

    def restore(self, result: Any, depth: int = 0) -> Any:
        """The result, with originals in place of their copies."""
        if id(result) in self._originals or depth > _DEEPEST:
            return self.original(result)
        if type(result) is dict:
            result.update({k: self.restore(x, depth + 1) for k, x in result.items()})
        elif type(result) is list:
            result[:] = [self.restore(x, depth + 1) for x in result]
        elif _is_sequence(result):
            return _like(result, [self.restore(x, depth + 1) for x in result])
        return result

    def original(self, value: Any) -> Any:
        return self._originals.get(id(value), value)


def _has_same_items(a: Any, b: Any) -> bool:
    if type(a) is dict:
        a, b = [*a, *a.values()], [*b, *b.values()]
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def _like(sequence: Any, items: list[Any]) -> Any:
    return getattr(sequence, "_make", type(sequence))(items)


def rebuilt(result: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """A result with new containers, and what `replace` gives for each value that can change."""
    if depth > _DEEPEST:
        raise Unsupported(result)
    if scalar(result) is not None:
        return result
    if _is_sequence(result):
        return _like(result, [rebuilt(x, replace, depth + 1) for x in result])
    if type(result) is dict and all(scalar(k) is not None for k in result):
        return {k: rebuilt(x, replace, depth + 1) for k, x in result.items()}
    return replace(result)
