"""Computes a graph's sizes from those of its inputs, so that they are known before it runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils._sympy.printers import PythonPrinter

aten = torch.ops.aten

SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
NUMBER = SYMBOLIC | int | float


def _source(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({''.join(f'{_source(item)}, ' for item in value)})"
    return PythonPrinter().doprint(value.node.expr) if isinstance(value, SYMBOLIC) else repr(value)


class Symbols:
    """Rewrites the graph so that no size is read from a tensor that the graph computes."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: dict[Any, Node] = {}
        """Where each symbol's value comes from."""
        inputs = graph.find_nodes(op="placeholder")
        body = [node for node in graph.nodes if node.op != "placeholder"]
        with graph.inserting_before(body[0]):
            start = graph.call_function(int)  # to insert before, since any other node may go
        with graph.inserting_before(start):
            for node in inputs:
                if self._is_new(node.meta.get("val")):
                    self.nodes[node.meta["val"].node.expr] = node
            for node in inputs:
                self._read_sizes(node)
            computed = {str(symbol): node for symbol, node in self.nodes.items()}
            numbers = [n for n in body if isinstance(n.meta.get("val"), SYMBOLIC | int)]
            numbers = [node for node in numbers if self.knows(node.meta["val"])]
            for node in reversed(numbers):
                value = node.meta["val"]
                if node.users and (source := _source(value)) not in computed:
                    function = self.function(value)
                    computed[source] = graph.call_function(function, (*self.nodes.values(),))
                    computed[source].meta["val"] = value
                if node.users:
                    node.replace_all_uses_with(computed[source])
                graph.erase_node(node)
        graph.erase_node(start)

    def _is_new(self, value: Any) -> bool:
        is_symbol = isinstance(value, SYMBOLIC) and value.node.expr.is_Symbol
        return is_symbol and value.node.expr not in self.nodes

    def _read_sizes(self, node: Node) -> None:
        tensor = node.meta.get("val")
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return
        for op, values in (aten.sym_size.int, tensor.shape), (aten.sym_stride.int, tensor.stride()):
            for dim, value in enumerate(values):
                if self._is_new(value):
                    self.nodes[value.node.expr] = reader = node.graph.call_function(op, (node, dim))
                    reader.meta["val"] = value

    def knows(self, value: Any) -> bool:
        """Whether the inputs decide this number, or this tensor's sizes and strides."""
        if isinstance(value, torch.Tensor):
            return all(map(self.knows, (*value.shape, *value.stride())))
        return all(symbol in self.nodes for symbol in free_symbols(value))

    def function(self, value: Any) -> Callable[..., Any]:
        """From the symbols' values to `value`, a number or nested lists of them."""
        names: dict[str, Any] = {"math": math, "torch": torch, "__name__": __name__}
        exec(f"def size({', '.join(map(str, self.nodes))}): return {_source(value)}", names)
        function: Callable[..., Any] = names["size"]
        return function
