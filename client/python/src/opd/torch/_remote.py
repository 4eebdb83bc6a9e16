"""Runs a part of a graph in the daemon, in one round trip.

Weights are shared once. Other tensors pass through staging, which is shared memory that calls take
turns with, so the results that a caller gets are copies in PyTorch's own memory. Over TCP,
_by_value.py does the work.
"""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Callable, Sequence
from ctypes import memmove
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .._wire import Fields
from . import _by_value, _link, _sharing
from ._arena import Block, aligned, blocks
from ._layout import NAMES, bytes_in, write_back
from ._link import Link
from ._lower import Lowering

Layout = tuple[Sequence[int], Sequence[int]]  # sizes and strides

_serials = itertools.count()


def _place(tensor: Tensor, segment: int, start: int) -> Fields:
    return {
        "segment": segment,
        "offset": start // tensor.itemsize,
        "dtype": NAMES[tensor.dtype],
        "shape": tuple(tensor.shape),
        "strides": tensor.stride(),
    }


def _place_in(link: Link, block: Block, tensor: Tensor, address: int) -> Fields:
    return _place(tensor, link.segment(block.arena), address - block.arena.address)


class _Binding:
    """A program, loaded with the weights at one set of addresses. It ends with any of them."""

    def __init__(
        self, link: Link, remote: Remote, weights: Sequence[Tensor], key: tuple[int, ...]
    ) -> None:
        found = [*map(_sharing.block_of, weights)]
        staying = [i for i, block in enumerate(found) if block is None]
        sizes = [bytes_in(weights[i]) for i in staying]
        copies = _sharing.new_blocks(sizes) if staying else ()
        self.mirrors = dict(zip(staying, copies, strict=True))
        """For each weight that could not be moved, what it is copied to on every call."""
        self.calls = 0
        owners: list[object] = [remote]
        places = {}
        for i, (weight, block) in enumerate(zip(weights, found, strict=True)):
            if block is None:
                owners.append(weight.untyped_storage())
                place = _place_in(link, self.mirrors[i], weight, self.mirrors[i].address)
            else:
                owners.append(block)
                place = _place_in(link, block, weight, weight.data_ptr())
            places[str(i)] = place | {"share": True}
        self.op = link.load(self, remote.text, places)
        bindings, idle = link.bindings, link.idle

        def end(_: object) -> None:
            bindings.pop(key, None)
            idle.clear()  # which may have grown for this model alone

        self._watches = [weakref.ref(owner, end) for owner in owners]


class Remote:
    """`inputs` are the placeholders of `module`: its weights, its other tensors and its numbers.
    `layouts` gives those of its results, from the values of the symbols. `move` explains `holds`.
    """

    __name__ = "remote"  # for the code that FX generates

    def __init__(
        self,
        module: GraphModule,
        inputs: tuple[list[Node], list[Node], list[Node]],
        layouts: Callable[..., Sequence[Layout]],
        holds: int,
    ) -> None:
        weights, tensors, numbers = inputs
        results = module.graph.output_node().args[0]
        lowering = Lowering(module)
        text = lowering.text

        def unpack(kind: str, name: str, nodes: Sequence[Node]) -> list[tuple[Node, Any]]:
            whole = text.argument(kind, name)  # a list, since a schema has only so many arguments
            items = text.do("unpack", whole, outputs=[n.name for n in nodes]) if nodes else []
            return list(zip(nodes, items, strict=True))

        lowering.values.update(unpack("Tensor[]", "tensors", tensors))
        lowering.values.update(unpack("Scalar[]", "numbers", numbers))
        targets = unpack("Tensor(a!)[]", "results", results)
        for i, node in enumerate(weights):
            lowering.weight(node, str(i))
        lowering.body()
        for node, target in targets:
            text.call("aten::copy_", [target, lowering.values[node]], {}, ["copied"])
        self.text = text.finish([], [])
        self._serial = next(_serials)
        self._layouts = layouts
        self._holds = holds
        self._dtypes = [node.meta["val"].dtype for node in results]
        self._written = {i for i, node in enumerate(weights) if lowering.aliases.is_written(node)}

    def _bind(self, link: Link, weights: Sequence[Tensor]) -> _Binding:
        with _link.lock:
            _sharing.move(weights, holds=self._holds, search=False)
            key = (self._serial, *map(Tensor.data_ptr, weights))
            if key not in link.bindings:
                link.bindings[key] = _Binding(link, self, weights, key)
            binding: _Binding = link.bindings[key]
            return binding

    def _binding(self, link: Link, weights: Sequence[Tensor]) -> _Binding:
        """Dynamo's guards have checked all else about the weights but their addresses."""
        key = (self._serial, *map(Tensor.data_ptr, weights))
        binding: _Binding = link.bindings.get(key) or self._bind(link, weights)
        if not binding.mirrors:
            return binding
        binding.calls += 1
        if binding.calls > 1 and binding.calls.bit_count() == 1:  # ever more rarely, as it is slow
            with _link.lock:
                if _sharing.move(weights, holds=self._holds, search=True):
                    link.bindings.pop(key, None)
                    return self._bind(link, weights)
            if binding.calls == 2:
                warnings.warn(
                    "opd: some weights are copied on every call, since something other than "
                    "PyTorch, such as a NumPy array, may be using their memory",
                    stacklevel=1,
                )
        return binding

    def _copying(self, link: Link, weights: Sequence[Tensor]) -> _by_value.Binding:
        key = (self._serial, *map(Tensor.data_ptr, weights))
        with _link.lock:
            if key not in link.bindings:
                link.bindings[key] = _by_value.Binding(link, self, self.text, weights, key)
            binding: _by_value.Binding = link.bindings[key]
            return binding

    def __call__(
        self,
        weights: Sequence[Tensor],
        tensors: Sequence[Tensor],
        numbers: Sequence[float],
        symbols: Sequence[int],
    ) -> list[Tensor]:
        link = _link.current()
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for (shape, strides), dtype in zip(self._layouts(*symbols), self._dtypes, strict=True)
        ]
        if not link.connection.shares_memory:
            self._copying(link, weights).call(
                link, weights, self._written, tensors, numbers, results
            )
            return results
        binding = self._binding(link, weights)
        for i, mirror in binding.mirrors.items():
            memmove(mirror.address, weights[i].data_ptr(), len(mirror))
        _call(link, binding.op, tensors, numbers, results)
        for i in self._written.intersection(binding.mirrors):
            write_back(weights[i], binding.mirrors[i])
        return results


def _call(
    link: Link, op: str, tensors: Sequence[Tensor], numbers: Sequence[float], results: list[Tensor]
) -> None:
    """Copies with memmove, because PyTorch's threads would go on spinning on the daemon's cores."""
    places: list[Fields] = []
    staged: list[tuple[Fields, Tensor, int, int]] = []
    end = 0
    for tensor in (*tensors, *results):
        is_input = len(places) < len(tensors)
        size = bytes_in(tensor)
        if is_input and size:
            address = tensor.data_ptr()
            block = blocks.get(address - tensor.storage_offset() * tensor.itemsize)
            if block is not None:  # a weight, as a backward graph gets them
                places.append(_place_in(link, block, tensor, address))
                continue
            if size > 2 * tensor.nbytes:
                tensor, size = tensor.clone(), tensor.nbytes
        places.append(_place(tensor, 0, end))
        staged.append((places[-1], tensor, end, size))
        end += aligned(size)
    staging = link.staging(end + 1)
    segment, base, count = link.segment(staging), staging.address, len(staged) - len(results)
    for place, *_ in staged:
        place["segment"] = segment
    for _, tensor, start, size in staged[:count]:
        memmove(base + start, tensor.data_ptr(), size)
    link.ask("call", {"op": op, "args": (places[: len(tensors)], numbers, places[len(tensors) :])})
    for _, tensor, start, size in staged[count:]:
        memmove(tensor.data_ptr(), base + start, size)
    link.idle.append(staging)
