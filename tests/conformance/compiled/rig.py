"""What the checks share."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import opd

Check = Callable[[opd.Client], None]
CHECKS: list[Check] = []


def check(function: Check) -> Check:
    CHECKS.append(function)
    return function


def compiled(model: Any, **options: Any) -> Any:
    return torch.compile(model, backend="opd", **options)


def twins(model: Any, **options: Any) -> tuple[Any, Any]:
    """The model compiled, and a copy of it that is not."""
    return compiled(model, **options), copy.deepcopy(model)


def same(got: Any, want: Any, **options: Any) -> None:
    torch.testing.assert_close(got, want, **({"check_stride": True} | options))


def is_shared(tensor: torch.Tensor) -> bool:
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "memfd:opd" in line
    return False


def mlp(width: int = 8) -> Any:
    linear = torch.nn.Linear
    return torch.nn.Sequential(linear(width, width), torch.nn.Tanh(), linear(width, 3))


@contextlib.contextmanager
def watching(c: opd.Client) -> Iterator[list[str]]:
    """Afterwards, the list has the operators that the daemon ran."""
    ops: list[str] = []
    with c.watch() as watch:
        yield ops
        while calls := watch.read():
            ops += (call["op"].removeprefix("aten::") for call in calls)


@contextlib.contextmanager
def hearing() -> Iterator[list[str]]:
    """Afterwards, the list has the backend's warnings. Anywhere else, one is a failure."""
    heard: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield heard
    heard += (text for each in caught if (text := str(each.message)).startswith("opd:"))


@contextlib.contextmanager
def requests() -> Iterator[list[str]]:
    """The methods that this process asks of any daemon."""
    methods: list[str] = []
    connection: Any = opd._connection.Connection
    original = connection.request

    def request(self: Any, method: str, *rest: Any) -> Any:
        methods.append(method)
        return original(self, method, *rest)

    connection.request = request
    try:
        yield methods
    finally:
        connection.request = original
