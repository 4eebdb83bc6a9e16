"""Operators by attribute: `client.ops.aten.add.Tensor`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Call = Callable[..., Any]


def untied(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Names an overload for the everyday calls that fit two, which the daemon would refuse."""
    match op:
        case "arange" | "aten::arange" if len(args) == 2:
            return "aten::arange.start_step"
        case "to" | "aten::to" if len(args) == 1:
            return "aten::to.dtype_layout"
        case "var" | "aten::var" if len(args) <= 2 and "unbiased" not in kwargs:
            return "aten::var.correction"
    return op


class Operator:
    """An operator or one overload of it. The daemon looks the name up at each call."""

    def __init__(self, call: Call, name: str) -> None:
        self._call, self._name = call, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._name, *args, **kwargs)

    def __getattr__(self, overload: str) -> Operator:
        if overload.startswith("_") or "." in self._name:
            raise AttributeError(overload)
        vars(self)[overload] = found = Operator(self._call, f"{self._name}.{overload}")
        return found

    def __repr__(self) -> str:
        return f"<opd operator {self._name}>"


class Namespace:
    def __init__(self, ops: Ops, name: str) -> None:
        self._call, self._names, self._prefix = ops._call, ops._names, f"{name}::"

    def __getattr__(self, name: str) -> Operator:
        if name.startswith(("__", "_ipython_", "_repr_")):
            raise AttributeError(name)
        vars(self)[name] = found = Operator(self._call, self._prefix + name)
        return found

    def __dir__(self) -> list[str]:
        mine = (name for name in self._names() if name.startswith(self._prefix))
        return sorted({name.removeprefix(self._prefix).partition(".")[0] for name in mine})


class Ops:
    """Has an attribute for each namespace. Called, it gives every operator's name."""

    def __init__(self, call: Call, names: Callable[[], list[str]]) -> None:
        self._call, self._names = call, names

    def __call__(self) -> list[str]:
        return self._names()

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("_"):
            raise AttributeError(name)
        vars(self)[name] = found = Namespace(self, name)
        return found

    def __dir__(self) -> list[str]:
        return sorted({name.partition("::")[0] for name in self._names()})
