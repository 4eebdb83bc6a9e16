"""Turns the arguments of one call into those of a vmap, and runs that in a daemon."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.peer import BasePeer

from .cases import MismatchError, Signature, describe, map_leaves, spliced, tensors_in
from .draw import Draw
from .hint import Arguments, Values
from .tensor import DType, Tensor, is_float

# The batch sizes, outermost level first. Case `n` of an operator has the nth, round and round.
SIZES = [[3], [2, 3], [1], [2, 1], [0], [2], [2, 2], [2, 0], [4], [1, 2], [3], [0, 2], [2]]
TOLERANCES = {DType.float64: 1e-11, DType.float32: 1e-5, DType.float16: 2e-3, DType.bfloat16: 2e-2}


def varied(draw: Draw, tensor: Tensor, count: int, *, fixed: bool) -> NDArray[Any]:
    """`count` storages like that of `tensor`, which is first. Indices stay within its range."""
    rows = np.tile(tensor.storage, (count, 1))
    others, generator = rows[1:], draw.generator
    if fixed or not tensor.size:
        return rows
    if is_float(tensor.dtype):
        others[:] = generator.permuted(others, axis=1) * generator.uniform(0.5, 1, others.shape)
    elif tensor.dtype == DType.bool:
        others[:] = generator.permuted(others, axis=1) ^ draw.chance(0.3)
    else:
        low, high = min(int(tensor.values.min()), 0), int(tensor.values.max())
        others[:] = generator.integers(low, max(high, 0), others.shape, endpoint=True)
    return rows


@dataclass
class Stack:
    """All the samples of a tensor. Each level in turn takes its dimension, if it has one."""

    whole: Tensor
    dims: list[int | None]

    def sample(self, at: tuple[int, ...]) -> Tensor:
        tensor = self.whole
        for dim, index in zip(self.dims, at, strict=True):
            tensor = tensor if dim is None else tensor.select(dim, index)
        return tensor

    def make_contiguous(self) -> None:
        """Each sample is then contiguous too."""
        levels = [dim for dim in self.dims if dim is not None]
        for done, dim in enumerate(levels):
            self.whole = self.whole.movedim(done + dim, done)
        self.whole = self.whole.contiguous()
        self.dims = [None if dim is None else 0 for dim in self.dims]

    def emptied(self, sizes: list[int]) -> Tensor:
        """`whole`, which has one sample for a level of size 0, without that sample."""
        shape, axes = list(self.whole.shape), list(range(self.whole.ndim))
        for dim, size in zip(self.dims, sizes, strict=True):
            if dim is not None:
                shape[axes.pop(dim)] = size
        return self.whole.view(shape, self.whole.strides, self.whole.offset)


def add_level(draw: Draw, tensor: Tensor, size: int, dim: int, name: str) -> Tensor:
    """The samples lie one after another in memory, or interleaved, or `dim` is row-major too."""
    rows = varied(draw, tensor, size, fixed=name == "offsets")
    layout = "apart" if name == "storage" else draw.choice(["apart", "apart", "woven", "dense"])
    shape = [size, *tensor.shape]
    if layout == "woven":
        strides = [1, *(stride * size for stride in tensor.strides)]
        whole = Tensor.of(rows.T, tensor.dtype).view(shape, strides, tensor.offset * size)
    else:
        strides = [max(len(tensor.storage), 1), *tensor.strides]
        whole = Tensor.of(rows, tensor.dtype).view(shape, strides, tensor.offset)
    whole = whole.movedim(0, dim)
    return whole.contiguous() if layout == "dense" else whole


class Batch:
    """A vmap over one operator. What it writes is batched at every level."""

    def __init__(self, draw: Draw, operator: Signature, arguments: Arguments, index: int) -> None:
        self.operator = operator
        self.arguments = arguments
        self.autocast: DType | None = None
        self.sizes = SIZES[index % len(SIZES)]
        names = {t: name for name, value in arguments.items() for t in tensors_in(value)}
        written = [arguments.get(k) for k in (*operator.written, *operator.hint.also_writes)]
        self.written = tensors_in(written)
        if operator.family == "as_strided":  # which sees the storage, where others see the sample
            names = dict.fromkeys(names, "storage")
            self.arguments = arguments | {"storage_offset": None}
        self.stacks = {tensor: Stack(tensor, []) for tensor in names}
        for size in reversed(self.sizes):
            chosen = [*self.written, *draw.sample(list(names), min(len(names), 1))]
            for tensor, stack in self.stacks.items():
                dim = None
                if tensor in chosen or draw.chance(0.4):
                    dim = draw.randint(0, stack.whole.ndim)
                    stack.whole = add_level(draw, stack.whole, max(size, 1), dim, names[tensor])
                stack.dims.insert(0, dim)

    @property
    def is_empty(self) -> bool:
        return not math.prod(self.sizes)

    def places(self) -> Iterator[tuple[int, ...]]:
        """Those of the samples. A level of size 0 has one, to show the shapes."""
        return itertools.product(*(range(max(size, 1)) for size in self.sizes))

    def with_tensors(self, tensors: dict[Tensor, Any]) -> Arguments:
        return dict(
            map_leaves(lambda v: tensors[v] if isinstance(v, Tensor) else v, self.arguments)
        )

    def _stack(self, column: tuple[Any, ...]) -> Any:
        if not isinstance(first := column[0], Tensor):
            return first
        values = np.stack([tensor.values for tensor in column])
        values = values.reshape([*(max(size, 1) for size in self.sizes), *first.shape])
        return Tensor.of(values[tuple(map(slice, self.sizes))], first.dtype)

    def loop_and_stack(
        self, run: Callable[[Arguments, list[Tensor]], list[Any]], refusals: Any
    ) -> list[Any] | None:
        """None if a sample is refused, or if the shapes differ. `run` gives the results of one
        sample, and then the tensors that it is told are written."""
        rows = []
        for at in self.places():
            sample = {tensor: stack.sample(at) for tensor, stack in self.stacks.items()}
            try:
                rows.append(run(self.with_tensors(sample), [sample[t] for t in self.written]))
            except refusals:
                return None
        shapes = [[tensor.shape for tensor in tensors_in(row)] for row in rows]
        if shapes.count(shapes[0]) < len(shapes):
            return None
        return [self._stack(column) for column in zip(*rows, strict=True)]

    def _agree(self, got: Tensor, want: Tensor) -> Any:
        values = self.operator.hint.values
        same = (got.values == want.values) | (values == Values.UNSPECIFIED)
        if same.all() or not is_float(want.dtype):
            return same
        rtol = atol = 0 if values == Values.MOVED else TOLERANCES[want.dtype]
        if values == Values.ACCUMULATED:  # a rule may sum in another order
            rtol = max(TOLERANCES.get(tensor.dtype, 0) for tensor in [want, *self.stacks])
            atol = 4 * rtol * float(np.abs(want.values[np.isfinite(want.values)]).max(initial=1))
        return np.isclose(got.values.astype(float), want.values.astype(float), rtol, atol, True)

    def check(self, results: list[Any], expected: list[Any]) -> None:
        outlines = [
            [f"{r.dtype}{r.shape}" if isinstance(r, Tensor) else repr(r) for r in side]
            for side in (results, expected)
        ]
        if outlines[0] != outlines[1]:
            raise MismatchError(f"got {outlines[0]}, expected {outlines[1]}")
        for index, (got, want) in enumerate(zip(results, expected, strict=True)):
            if isinstance(want, Tensor) and len(wrong := np.argwhere(~self._agree(got, want))):
                at = tuple(wrong[0].tolist())
                raise MismatchError(
                    f"result {index}: {len(wrong)} of {want.size} elements differ; at {list(at)} "
                    f"got {got.values[at]}, expected {want.values[at]}"
                )

    def __str__(self) -> str:
        shown = {t: f"{s.emptied(self.sizes)} in_dims {s.dims}" for t, s in self.stacks.items()}
        call = f"{self.operator.name}({describe(self.with_tensors(shown))})"
        return f"sizes {self.sizes}, autocast {self.autocast}: {call}"


@dataclass
class Session:
    """Handles and levels in a daemon, which last until the end of the `with`."""

    peer: BasePeer
    autocast: DType | None
    handles: list[int] = field(default_factory=list)
    levels: list[int] = field(default_factory=list)

    def call(self, op: str, *args: Any, depth: int, **fields: Any) -> list[Any]:
        """Under the outermost `depth` levels. Gives handles and numbers, with lists spliced in."""
        fields |= {"levels": self.levels[:depth], "autocast": self.autocast}
        results = self.peer.call(op, *args, keep=True, **fields)
        flat = spliced(results)
        self.handles += [item["id"] for item in flat if isinstance(item, dict)]
        return [{"id": item["id"]} if isinstance(item, dict) else item for item in flat]

    def put(self, tensor: Tensor) -> dict[str, int]:
        self.handles.append(handle := len(self.handles) + 1)
        self.peer.notify("put", id=handle, tensor=tensor.to_wire())
        return {"id": handle}

    def read(self, value: Any) -> Any:
        return Tensor.from_wire(self.peer.ask("get", **value)) if isinstance(value, dict) else value


@contextlib.contextmanager
def session(peer: BasePeer, autocast: DType | None = None) -> Iterator[Session]:
    opened = Session(peer, autocast)
    try:
        yield opened
    finally:
        peer.notify("free", ids=opened.handles)
        for level in reversed(opened.levels):
            peer.ask("unregister", registration=level)


def run_vmap(peer: BasePeer, batch: Batch, **terms: Any) -> list[Any]:
    """The results and then the written arguments, each with the levels' dimensions first."""
    with session(peer, batch.autocast) as daemon:
        handles = {t: daemon.put(stack.emptied(batch.sizes)) for t, stack in batch.stacks.items()}
        for depth, size in enumerate(batch.sizes, 1):
            daemon.levels.append(peer.ask("create_level", size=size, **terms))
            for tensor, stack in batch.stacks.items():
                if (dim := stack.dims[depth - 1]) is not None:
                    [handles[tensor]] = daemon.call("opd::batch", handles[tensor], dim, depth=depth)
        kwargs = batch.with_tensors(handles)
        results = daemon.call(batch.operator.overload, kwargs=kwargs, depth=len(batch.sizes))
        results += [handles[tensor] for tensor in batch.written]
        for depth in range(len(batch.sizes), 0, -1):
            results = [
                daemon.call("opd::unbatch", r, depth=depth)[0] if isinstance(r, dict) else r
                for r in results
            ]
        return [daemon.read(result) for result in results]
