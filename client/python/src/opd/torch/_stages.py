"""Decides where and when each node of a functional graph runs.

Even stages run in PyTorch and odd ones in the daemon. Each node takes the earliest that it can,
which makes the fewest round trips. A view has no stage: whichever side needs it makes it from its
base. So only bases cross over, and results share memory just as they would in PyTorch.
"""

from __future__ import annotations

import operator
from collections.abc import Set

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from ._aliases import arguments_of
from ._decompose import obstacle
from ._symbols import NUMBER, Symbols

aten = torch.ops.aten

# Only PyTorch has the storage around a tensor, and is sure to have the strides that were traced.
_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)


def is_random(node: Node) -> bool:
    """Such a node runs in PyTorch, whose generator then gives what it would in eager mode."""
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and arguments_of(node).get("dropout_p") != 0


def _writes(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _next(stage: int, in_daemon: bool) -> int:
    return stage + (stage % 2 != in_daemon)


class Stages:
    def __init__(self, graph: Graph, ops: Set[str], symbols: Symbols, weights: Set[Node]) -> None:
        self.of: dict[Node, int] = {}
        self.views: set[Node] = set()
        self.missing: set[str] = set()
        """What runs in PyTorch because the daemon can't run it."""
        self._ops, self._symbols = ops, symbols
        ready: dict[Node, int] = {}
        latest = last_write = last_effect = 0
        for node in graph.nodes:
            stage = max((ready[each] for each in node.all_input_nodes), default=0)
            if node.op != "call_function":
                self.of[node] = stage = 0
            elif node.target is operator.getitem:
                if node.args[0] in self.views:
                    self.views.add(node)
                else:
                    self.of[node] = stage
            elif _writes(node):
                # It follows all that may read the old value. The daemon can write only weights.
                in_daemon = latest % 2 == 1 and node.args[0] in weights and self._is_remote(node)
                self.of[node] = stage = last_write = _next(latest, in_daemon)
            elif not self._is_remote(node):
                has_effect = node.is_impure() or isinstance(node.target, HigherOrderOperator)
                stage = _next(max(stage, last_write, last_effect * has_effect), False)
                self.of[node] = stage
                last_effect = stage if has_effect else last_effect
            elif node.target.is_view or node.target is aten._unsafe_view.default:
                self.views.add(node)
            else:
                self.of[node] = stage = _next(max(stage, last_write), True)
            ready[node] = stage
            latest = max(latest, stage)

    def _is_remote(self, node: Node) -> bool:
        value = node.meta.get("val")
        leaves = [leaf for leaf in tree_leaves(value) if leaf is not None]
        if isinstance(value, NUMBER) or node.target in _BY_ADDRESS or is_random(node):
            return False
        if node.target is aten.empty.memory_format and all(map(is_random, node.users)):
            return False
        if isinstance(node.target, OpOverload) and node.target.namespace == "aten" and not leaves:
            return False  # an assertion
        why = obstacle(node, self._ops)
        if not why and not all(
            isinstance(v, torch.Tensor) and self._symbols.knows(v) for v in leaves
        ):
            why = f"{node.target.name()} with a size that depends on data"
        given = tree_leaves([each.meta.get("val") for each in node.all_input_nodes])
        if not why and any(isinstance(each, torch.Tensor) and each.is_neg() for each in given):
            why = f"{node.target.name()} with a negated view"
        if why:
            self.missing.add(why)
        return not why and bool(leaves)
