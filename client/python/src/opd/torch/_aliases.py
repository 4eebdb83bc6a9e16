"""Which nodes of a graph may share memory, and which of those are written or returned."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_UNDECLARED_VIEWS = (operator.getitem, aten._unsafe_view.default, aten.dropout.default)


def nodes_in(value: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Node)]


def arguments_of(node: Node) -> dict[str, Any]:
    """Those of an operator's call, by name, with the defaults."""
    declared = node.target._schema.arguments
    given = {each.name: value for each, value in zip(declared, node.args, strict=False)}
    return {each.name: each.default_value for each in declared} | given | dict(node.kwargs)


def _annotated(node: Node) -> Iterator[tuple[Node, bool]]:
    """The arguments that a call may alias, and whether it writes each."""
    if node.target in _UNDECLARED_VIEWS:
        yield node.args[0], False
    elif isinstance(node.target, OpOverload):
        for declared in node.target._schema.arguments:
            if declared.alias_info:
                for argument in nodes_in(arguments_of(node)[declared.name]):
                    yield argument, declared.alias_info.is_write
    elif isinstance(node.target, torch._ops.HigherOrderOperator):
        yield from ((argument, False) for argument in node.all_input_nodes)


class Aliases:
    def __init__(self, graph: Graph) -> None:
        self._bases: dict[Node, set[Node]] = {}
        self._written: set[Node] = set()
        for node in graph.nodes:
            bases: set[Node] = set()
            for argument, is_written in _annotated(node):
                bases |= self._bases[argument]
                if is_written:
                    self._written |= self._bases[argument]
            self._bases[node] = bases or {node}
        self._returned = self.bases_read_by([graph.output_node()])
        self._writes_input = any(base.op == "placeholder" for base in self._written)

    def bases_read_by(self, nodes: Iterable[Node]) -> set[Node]:
        given = (each for node in nodes for each in node.all_input_nodes)
        return {base for each in given for base in self._bases[each]}

    def is_written(self, node: Node) -> bool:
        return not self._written.isdisjoint(self._bases[node])

    def is_returned(self, node: Node) -> bool:
        return not self._returned.isdisjoint(self._bases[node])

    def may_change(self, node: Node) -> bool:
        """Also counts that a caller may pass one memory as two inputs."""
        is_input = any(base.op == "placeholder" for base in self._bases[node])
        return self.is_written(node) or (is_input and self._writes_input)
