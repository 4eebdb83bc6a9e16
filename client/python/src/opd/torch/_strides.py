"""Makes an exported `as_strided` find each element where it was in the trace.

Guards see to the inputs. But the daemon's kernels choose their own strides, and a model file its
own offsets.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node, map_arg

from ._aliases import Aliases, arguments_of
from ._simplify import STRIDE_READERS

aten = torch.ops.aten


def keep_layouts(graph: Graph) -> None:
    readers = [node for node in graph.nodes if node.target in STRIDE_READERS]
    bases = Aliases(graph).bases_read_by(readers)
    for node in list(graph.nodes):
        producer = node.args[0] if node.target is operator.getitem else node
        is_computed = producer in bases and node.op == "call_function"
        if is_computed and isinstance(node.meta.get("val"), torch.Tensor):
            _restore_order(node)
    for node in readers:
        if node.target is aten.as_strided.default:
            _make_offset_relative(node)


def _add(graph: Graph, target: Any, *args: Any) -> Node:
    node = graph.call_function(target, args)
    node.meta["val"] = target(*map_arg(args, lambda each: each.meta["val"]))
    return node


def _restore_order(node: Node) -> None:
    """This copies nothing where the daemon agrees with the trace."""
    graph, users, order = node.graph, list(node.users), node.meta["val"].dim_order()
    if not is_contiguous_or_false(node.meta["val"].permute(order)):
        return  # it has gaps, so its strides were asked for
    with graph.inserting_before(node.next):
        dense = _add(graph, aten.contiguous.default, _add(graph, aten.permute.default, node, order))
        restored = _add(graph, aten.permute.default, dense, [*map(order.index, range(len(order)))])
    for user in users:
        user.replace_input_with(node, restored)


def _make_offset_relative(node: Node) -> None:
    graph, (source, size, stride, offset) = node.graph, arguments_of(node).values()
    traced = source.meta["val"].storage_offset()
    if offset is not None and isinstance(traced, int):
        with graph.inserting_before(node):
            actual = _add(graph, aten.sym_storage_offset.default, source)
            offset = _add(graph, operator.add, _add(graph, operator.sub, actual, traced), offset)
        node.args, node.kwargs = (source, size, stride, offset), {}
