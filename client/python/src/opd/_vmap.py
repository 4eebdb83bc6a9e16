"""vmap: runs a function of one sample on a whole batch.

Beyond the function's own calls it takes three round trips: to begin a level, to wrap all the
inputs, and to unwrap all the outputs. Nothing waits for the level's end.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _arrays, _scope
from ._client import Client
from ._errors import FailedPrecondition, InvalidArgument
from ._lease import Lease
from ._session import Session
from ._steps import Steps, run_together
from ._tensor import Tensor
from ._wire import Fields

_enclosing: ContextVar[Session | None] = ContextVar("opd vmap", default=None)


class _Leaf(NamedTuple):
    path: str
    value: Any
    dim: int | None


def vmap(
    function: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Literal["error", "different", "same"] = "error",
    fallback: bool = True,
    *,
    client: Client | None = None,
) -> Callable[..., Any]:
    """Maps `function` over dimension `in_dims` of its positional arguments, as torch.vmap does.

    Inputs and outputs may be nested in tuples, lists and dicts. `in_dims` and `out_dims` follow
    that nesting as far as they like, and None leaves a value unmapped, as keywords are. Without
    `fallback`, an operator that has no batching rule fails. `client` is needed only if no argument
    is a Tensor, outside any kernel or other vmap.
    """
    if not callable(function):
        raise TypeError(f"vmap needs a function, and got a {type(function).__name__}")
    if randomness not in ("error", "different", "same"):
        raise InvalidArgument(
            f"vmap: randomness: expected 'error', 'different' or 'same', got {randomness!r}"
        )

    def run(
        session: Session, level: Lease, terms: Fields, inputs: list[_Leaf], args: Any, kwargs: Any
    ) -> Any:
        number = _enter(session, level, terms)
        copies: list[tuple[_Leaf, Tensor]] = []
        result = function(*_cross(session, "opd::batch", args, inputs, copies), **kwargs)
        for leaf, copy in copies:
            _check_no_write_is_lost(leaf, copy)
        dims = out_dims
        if not _items(result) and isinstance(dims, tuple) and len(dims) == 1:
            (dims,) = dims
        outputs = list(_leaves(result, dims, "out_dims", "result"))
        for leaf in outputs:
            _check_output(leaf, number)
        return _cross(session, "opd::unbatch", result, outputs, [])

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        inputs = list(_leaves(args, in_dims, "in_dims", "args"))
        terms = {"size": _batch_size(inputs), "randomness": randomness, "fallback": bool(fallback)}
        session = client._session if client else _session_of(inputs, kwargs)
        level = Lease(session.connection)
        try:
            # In a context of its own, which no interruption can leave the caller inside.
            return copy_context().run(run, session, level, terms, inputs, args, kwargs)
        finally:
            level.end()

    return mapped


# Nests of values


def _items(nest: Any) -> dict[Any, Any] | None:
    if isinstance(nest, dict):
        return nest
    return dict(enumerate(nest)) if isinstance(nest, tuple | list) else None


def _leaves(nest: Any, dims: Any, what: str, path: str) -> Iterator[_Leaf]:
    items, own_dims = _items(nest), _items(dims)
    if own_dims is not None and (items is None or items.keys() != own_dims.keys()):
        found = "no container" if items is None else f"of length {len(items)}"
        found = f"a dict of {list(nest)}" if isinstance(nest, dict) else found
        raise InvalidArgument(f"vmap: {what} has {dims!r} for {path}, which is {found}")
    if items is not None:
        for key, item in items.items():
            inner = dims if own_dims is None else own_dims[key]
            yield from _leaves(item, inner, what, f"{path}[{key!r}]")
    elif dims is None:
        yield _Leaf(path, nest, None)
    elif not isinstance(dims, int | np.integer) or isinstance(dims, bool):
        raise InvalidArgument(f"vmap: {what}: expected an int or None for {path}, got {dims!r}")
    elif isinstance(nest, Tensor) or _arrays.is_array(nest):
        yield _Leaf(path, nest, operator.index(dims))
    else:
        raise InvalidArgument(
            f"vmap: {path} is of type {type(nest).__name__}, not a tensor, "
            f"so {what} must have None for it"
        )


def _rebuilt(nest: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        copy = nest.copy()
        for key, item in nest.items():
            copy[key] = _rebuilt(item, leaves)
        return copy
    if not isinstance(nest, tuple | list):
        return next(leaves)
    items = [_rebuilt(item, leaves) for item in nest]
    return getattr(nest, "_make", type(nest))(items)


# Checks


def _check_dim(leaf: _Leaf, what: str, rank: int) -> None:
    if leaf.dim is not None and not -rank <= leaf.dim < rank:
        raise InvalidArgument(
            f"vmap: {what} has {leaf.dim} for {leaf.path}, "
            f"which is out of range for its shape {tuple(leaf.value.shape)}"
        )


def _batch_size(inputs: list[_Leaf]) -> int:
    sizes: dict[int, str] = {}
    for leaf in inputs:
        if leaf.dim is not None:
            _check_dim(leaf, "in_dims", len(leaf.value.shape))
            sizes.setdefault(leaf.value.shape[leaf.dim], leaf.path)
    if not sizes:
        raise InvalidArgument("vmap: at least one positional argument must be a mapped tensor")
    if len(sizes) > 1:
        found = ", ".join(f"{path} has {size}" for size, path in sizes.items())
        raise InvalidArgument(f"vmap: the mapped dimensions must have one size, but {found}")
    return next(iter(sizes))


def _check_output(leaf: _Leaf, level: int) -> None:
    if leaf.dim is not None:
        _check_dim(leaf, "out_dims", len(leaf.value.shape) + 1)
    elif isinstance(leaf.value, Tensor) and leaf.value._level == level:
        raise InvalidArgument(f"vmap: out_dims has None for {leaf.path}, which is batched")


def _check_no_write_is_lost(leaf: _Leaf, copy: Tensor) -> None:
    """Only the elements can tell, since any view of the copy may have been written."""
    now = copy._session.run(copy._session.fetch_elements(copy)).array
    if not np.array_equal(now, _arrays.elements_of(leaf.value).array, equal_nan=True):
        raise InvalidArgument(
            f"vmap: {leaf.path}: the function writes it, so it must be a Tensor; "
            "an array is copied, and would be left unchanged"
        )


def _session_of(inputs: list[_Leaf], kwargs: dict[str, Any]) -> Session:
    for leaves in inputs, _leaves(kwargs, None, "", ""):
        for leaf in leaves:
            if isinstance(leaf.value, Tensor):
                return leaf.value._session
    if session := _enclosing.get():
        return session
    for frame in _scope.frames():
        return frame._session
    raise FailedPrecondition("vmap: no argument is an opd.Tensor, so it needs client=")


# The level


def _enter(session: Session, level: Lease, terms: Fields) -> int:
    connection = session.connection
    number: int = session.run(_scope.ask(connection, "create_level", terms, level.take))
    outer = _scope.current(connection)
    levels = (*outer.levels, number)
    _scope.change_for_good(connection, levels=levels, **outer.lifting("FuncTorchBatched"))
    _enclosing.set(session)
    return number


def _cross(
    session: Session, op: str, nest: Any, leaves: list[_Leaf], copies: list[tuple[_Leaf, Tensor]]
) -> Any:
    """The nest, with its mapped leaves taken into the level or out. Arrays join `copies`."""

    def steps(leaf: _Leaf) -> Steps[Any]:
        value = leaf.value
        if not isinstance(value, Tensor):
            value = yield from session.tensor(value, None, None)
            copies.append((leaf, value))
        return (yield from session.call(op, (value, leaf.dim), {}))

    jobs = [steps(leaf) for leaf in leaves if leaf.dim is not None]
    crossed = iter(run_together(session.connection, jobs))
    return _rebuilt(nest, (value if dim is None else next(crossed) for _, value, dim in leaves))
