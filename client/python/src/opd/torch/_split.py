"""Rewrites a graph so that each of its stages in the daemon is one call of a Remote."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Set

import torch
from torch.fx import Graph, GraphModule, Node

from ._remote import Remote
from ._stages import Stages
from ._symbols import Symbols

aten = torch.ops.aten


class Split:
    def __init__(
        self, module: GraphModule, stages: Stages, symbols: Symbols, weights: Set[Node], holds: int
    ) -> None:
        self._stages, self._symbols, self._weights, self._holds = stages, symbols, weights, holds
        self._graph = Graph()
        self._here: dict[Node, Node] = {}
        output = module.graph.output_node()
        by_stage: defaultdict[int, list[Node]] = defaultdict(list)
        for node, stage in stages.of.items():
            if node is not output:
                by_stage[stage].append(node)
        for stage, nodes in sorted(by_stage.items()):
            if stage % 2:
                self._add_remote(stage, nodes)
            else:
                for node in nodes:
                    self._local(node)
        self._local(output)
        self.module = GraphModule(module, self._graph)

    def _local(self, node: Node) -> Node:
        if node not in self._here:
            self._here[node] = self._graph.node_copy(node, self._local)
            self._here[node].meta = {}
        return self._here[node]

    def _leaves(self, node: Node, stage: int) -> bool:
        """Whether anything outside the stage uses it, or a view of it."""
        return any(
            self._leaves(user, stage)
            if user in self._stages.views
            else self._stages.of[user] != stage
            for user in node.users
        )

    def _add_remote(self, stage: int, nodes: list[Node]) -> None:
        graph = Graph()
        there: dict[Node, Node] = {}
        given: tuple[list[Node], list[Node], list[Node]] = [], [], []

        def remote(node: Node) -> Node:
            if node in there:
                return there[node]
            if node in self._stages.views or self._stages.of[node] == stage:
                there[node] = copy = graph.node_copy(node, remote)
                if copy.target in (aten.view.default, aten._unsafe_view.default):
                    copy.target = aten.reshape.default  # the daemon's kernels choose their strides
            else:
                there[node] = graph.placeholder(node.name)
                there[node].meta["val"] = value = node.meta["val"]
                kind = 0 if node in self._weights else 1 if isinstance(value, torch.Tensor) else 2
                given[kind].append(node)
            return there[node]

        for node in nodes:
            remote(node)
        results = [node for node in nodes if self._leaves(node, stage)]
        graph.output([there[node] for node in results])
        values = [node.meta["val"] for node in results]
        layouts = self._symbols.function([(value.shape, value.stride()) for value in values])
        weights, tensors, numbers = ([there[node] for node in group] for group in given)
        run = Remote(GraphModule({}, graph), (weights, tensors, numbers), layouts, self._holds)
        arguments = ([*map(self._local, group)] for group in (*given, self._symbols.nodes.values()))
        call = self._graph.call_function(run, tuple(arguments))
        for i, node in enumerate(results):
            self._here[node] = self._graph.call_function(operator.getitem, (call, i))
