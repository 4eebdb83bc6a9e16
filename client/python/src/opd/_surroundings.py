"""The Python state that a captured function can reach, other than its arguments.

The walk starts at the function's defaults, free variables and globals. It enters containers,
objects, and the functions that it finds. In a class or a module it follows only the names that some
of those functions' code has. What it can't see into, it refuses.
"""

from __future__ import annotations

import collections
import contextlib
import dis
import enum
import functools
import logging
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from . import _arrays
from ._nests import MOST_VALUES, Same, Unsupported, geometry, has_only_attributes, scalar
from ._tensor import Tensor

_MOST_ARRAY_BYTES = 1 << 20  # since each call compares them

# Their functions are taken to depend only on their arguments, but for those in _UNREPEATABLE.
_LIBRARIES = sys.stdlib_module_names | {"opd", "numpy", "ml_dtypes", "torch"}
_UNREPEATABLE = {
    "the clock": "time time_ns monotonic monotonic_ns perf_counter perf_counter_ns now today",
    "the system's random numbers": "urandom uuid4 SystemRandom",
    "a new random generator": "default_rng Random RandomState SeedSequence",
    "a file": "open input",
    "a thread": "Thread ThreadPoolExecutor",
}
_SOURCES = {name: what for what, names in _UNREPEATABLE.items() for name in names.split()}

_COMMON = frozenset({dict, list, Tensor, types.FunctionType})
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_INERT = (
    *(enum.Enum, logging.Logger, type(threading.Lock()), type(threading.RLock())),
    *(types.MemberDescriptorType, types.GetSetDescriptorType),
)
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_UNSET = object()


class Surroundings:
    """As they are at one moment. It keeps no tensor alive."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.state: list[Hashable] = []
        """Equal for two moments at which the function would find the same."""
        self.held: list[Same] = []
        """Its tensors, and the objects of this package."""
        self._sources: set[str] = set()  # the names of what it found in libraries
        self._later_names: set[str] = set()  # those in code other than an __init__
        self._generators: list[Any] = []
        self._bytes = 0
        self._names: dict[str, None] = {}
        self._spaces: list[Mapping[str, Any]] = []
        self._numbers: dict[int, int] = {}
        self._queue = list(roots)  # which keeps each id in `_numbers` from being used again
        for value in self._queue:
            self.state.append(self._describe(value))
            if len(self._queue) > MOST_VALUES:
                raise Unsupported(value)
        del self._queue, self._spaces

    def draws(self) -> list[object]:
        """Changes when a random number is drawn. Only those drawn by the function matter."""
        return [_position(x) for x in (random, np.random, *self._generators)]

    def doubt(self, before: Surroundings, draws: list[object]) -> str | None:
        """Why the run that came after `before` may not do the same again, or None."""
        if self.state != before.state:
            return "it changed a variable or an object outside it"
        if before.draws() != draws:
            return "it drew from a random generator of Python's or NumPy's"
        used = self._sources - (self._names.keys() - self._later_names)
        return next((f"it may use {what}" for x, what in _SOURCES.items() if x in used), None)

    def _describe(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind is str or value is None:
            return cast(Hashable, value)
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if kind not in _COMMON and (plain := scalar(value)) is not None:
            return plain
        self._numbers[id(value)] = len(self._numbers)
        if kind is dict or kind is list:
            return self._enter_collection(value)
        if isinstance(value, Tensor):
            self.held.append(Same(value))
            return self.held[-1], value._id, geometry(value)
        if kind in _PARTS:
            self._queue += [getattr(value, name) for name in _PARTS[kind]]
            return Same(kind)
        if isinstance(value, types.FunctionType):
            return self._enter_function(value)
        if isinstance(value, types.ModuleType):
            self._add_space(vars(value))
        elif isinstance(value, type):
            self._enter_class(value)
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            self._generators.append(value)
            self._queue.append(None if _is_library(kind) else kind)
        elif isinstance(value, np.ndarray | bytearray | memoryview):
            return self._elements(np.asarray(value))
        elif isinstance(value, (dict, *_COLLECTIONS)):
            return self._enter_collection(value)
        elif isinstance(value, weakref.ref):
            self._queue.append(value())
        elif kind is not object and not isinstance(value, _INERT):
            return self._enter_object(value)
        return Same(value)

    def _elements(self, array: _arrays.Array) -> Hashable:
        self._bytes += array.nbytes
        if self._bytes > _MOST_ARRAY_BYTES or array.dtype.hasobject:
            raise Unsupported(array)
        return array.dtype, array.shape, array.strides, array.tobytes()

    def _enter_collection(self, value: Any) -> Hashable:
        if len(value) > MOST_VALUES:
            raise Unsupported(value)
        items = [*value, *value.values()] if isinstance(value, dict) else [*value]
        self._queue += items
        if type(value) not in _COMMON and not _is_library(type(value)):
            self._queue += type(value), getattr(value, "__dict__", None)
        return Same(type(value)), len(items)

    def _enter_object(self, value: Any) -> Hashable:
        kind: Any = type(value)
        if isinstance(value, Iterator) or _arrays.is_array(value):
            raise Unsupported(value)
        if not _is_library(kind):
            slots = [x for base in kind.__mro__ for x in _slots_of(base, value)]
            if kind.__new__ is not object.__new__ and not hasattr(value, "__dict__"):
                raise Unsupported(value)
            self._queue += kind, getattr(value, "__dict__", None), slots
        elif kind.__module__.startswith("opd."):
            self.held.append(Same(value))
            self._queue.append(getattr(value, "__dict__", {}).get("__wrapped__"))
        elif callable(value):
            owner = getattr(value, "__self__", None)
            self._queue.append(None if isinstance(owner, types.ModuleType) else owner)
            self._queue.append(getattr(value, "__wrapped__", None))
            self._sources.add(getattr(value, "__name__", ""))
        elif has_only_attributes(value):
            self._queue.append(vars(value))
        elif kind.__eq__ is object.__eq__ or not isinstance(value, Hashable):
            raise Unsupported(value)
        return Same(value)

    def _enter_function(self, function: types.FunctionType) -> Hashable:
        for cell in function.__closure__ or ():
            try:
                self._queue.append(cell.cell_contents)
            except ValueError:
                self._queue.append(_UNSET)
        if _is_library(function):
            self._sources.add(function.__name__)
            return Same(function)
        names, variables, imports = _names_in(function.__code__)
        self._queue += function.__defaults__, function.__kwdefaults__, vars(function) or None
        self._queue += [function.__globals__.get(name, _UNSET) for name in variables]
        self._queue += map(sys.modules.get, imports)
        self._sources.update({"open", "input"}.intersection(variables))
        if function.__name__ != "__init__":
            self._later_names.update(names)
        new = [name for name in names if name not in self._names]
        self._names.update(dict.fromkeys(new))
        self._queue += [space[name] for space in self._spaces for name in new if name in space]
        return Same(function)

    def _enter_class(self, kind: type) -> None:
        if _is_library(kind):
            self._sources.add("now" if kind.__module__ == "datetime" else kind.__name__)
            return
        space = vars(kind)
        self._queue += [base for base in kind.__bases__ if not _is_library(base)]
        self._queue += [x for name, x in space.items() if name[:2] == "__" and callable(x)]
        self._add_space(space)

    def _add_space(self, space: Mapping[str, Any]) -> None:
        self._spaces.append(space)
        self._queue += [space[name] for name in self._names if name in space]


def _is_library(definition: Any) -> bool:
    """A wrapper takes the `__module__` of what it wraps, so a function goes by its globals."""
    is_function = isinstance(definition, types.FunctionType)
    module = definition.__globals__.get("__name__") if is_function else definition.__module__
    package = str(module).partition(".")[0]
    return package in _LIBRARIES or definition.__name__ == "cython_function_or_method"


def _slots_of(base: type, value: object) -> Iterator[object]:
    for slot in vars(base).values() if "__slots__" in vars(base) else ():
        if isinstance(slot, types.MemberDescriptorType):
            with contextlib.suppress(AttributeError):  # it has no value yet
                yield slot.__name__, slot.__get__(value)


def _position(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, random.SystemRandom):
        return object()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return pickle.dumps(generator.get_state(legacy=False))


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str], list[str]]:
    """Here or in a function inside: all that may be attributes, the globals, and the imports."""
    names = list(code.co_names)
    steps = list(dis.get_instructions(code))
    variables = [x.argval for x in steps if x.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    imports = [x.argval for x in steps if x.opname == "IMPORT_NAME"]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            for found, more in zip((names, variables, imports), _names_in(constant), strict=True):
                found.extend(more)
        elif isinstance(constant, str) and constant.isidentifier():  # as for getattr
            names.append(constant)
    return sorted(set(names)), sorted(set(variables)), sorted(set(imports))
