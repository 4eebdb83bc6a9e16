"""Makes an ATen graph lean, and puts back together what tracing took apart."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ._aliases import Aliases, arguments_of

aten = torch.ops.aten

_TRACING_NOTES = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
_IDENTITIES = (aten.alias.default, aten.detach.default, aten.lift_fresh.default)
_COPIES = (aten.clone.default, aten.lift_fresh_copy.default)
_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
STRIDE_READERS = (
    aten.as_strided.default,
    aten.as_strided_scatter.default,
    aten.sym_stride.int,
    aten.sym_storage_offset.default,
    aten.sym_is_contiguous.default,
)


def reads_strides(graph: Graph) -> bool:
    return any(node.target in STRIDE_READERS for node in graph.nodes)


def simplify(module: GraphModule, needs_strides: Callable[[Node], bool] = lambda _: False) -> None:
    """Changes the graph in place. Its inputs, outputs and writes stay as they are, and so does any
    copy that is read by a node which `needs_strides` to be as they were traced."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.target in _TRACING_NOTES and not node.users:
            graph.erase_node(node)
    _drop_dead(graph)
    for node in list(graph.nodes):
        if isinstance(node.target, OpOverload):
            _recompose(node)
    if not reads_strides(graph):
        _drop_copies(graph, needs_strides)
    _drop_identities(graph)
    _group_queries(graph)
    _share_repeats(graph)
    _drop_dead(graph)
    module.recompile()


def _drop_dead(graph: Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and not node.is_impure():
            graph.erase_node(node)


def _become(node: Node, target: OpOverload, *args: Any, **kwargs: Any) -> None:
    node.target, node.args, node.kwargs = target, args, kwargs


def _replace(node: Node, other: Node) -> None:
    node.replace_all_uses_with(other)
    node.graph.erase_node(node)


def _become_first(node: Node, target: OpOverload, *args: Any, **kwargs: Any) -> None:
    """If only its first result is used, the call becomes one that gives no other."""
    users = list(node.users)
    if users and all(user.target is operator.getitem and user.args[1] == 0 for user in users):
        _become(node, target, *args, **kwargs)
        node.meta["val"] = node.meta["val"][0]
        for user in users:
            _replace(user, node)


def _recompose(node: Node) -> None:
    given = arguments_of(node)
    args = list(given.values())
    match node.target:
        case aten._native_batch_norm_legit_no_training.default:
            _become_first(node, aten.batch_norm.default, *args[:5], False, *args[5:], False)
        case aten.native_layer_norm.default:
            _become_first(node, aten.layer_norm.default, *args)
        case aten.max_pool2d_with_indices.default:
            _become_first(node, aten.max_pool2d.default, *args)
        case aten.max_pool3d_with_indices.default:
            _become_first(node, aten.max_pool3d.default, *args)
        case aten._scaled_dot_product_flash_attention_for_cpu.default:
            if not (given["is_causal"] and given["attn_mask"]):  # which the public one refuses
                public = (*args[:3], given["attn_mask"], given["dropout_p"], given["is_causal"])
                op = aten.scaled_dot_product_attention.default
                heads = [each.meta["val"].shape[1] for each in args[:2]]
                grouped = not statically_known_true(heads[0] == heads[1])
                _become_first(node, op, *public, scale=given["scale"], enable_gqa=grouped)
        case aten.convolution.default:
            if not given["transposed"] and given["weight"].meta["val"].dim() == 4:
                _become(node, aten.conv2d.default, *args[:6], given["groups"])
        case torch.ops.prims.convert_element_type.default:
            _become(node, aten._to_copy.default, args[0], dtype=args[1])
        case aten.native_dropout.default if given["train"] is False:
            _become_first(node, aten.clone.default, args[0])


def _is_copy(node: Node) -> bool:
    if node.target is not aten._to_copy.default:
        return node.target in _COPIES
    before, after = node.args[0].meta["val"], node.meta["val"]
    return all(getattr(before, key) == getattr(after, key) for key in ("dtype", "device", "layout"))


def _drop_copies(graph: Graph, needs_strides: Callable[[Node], bool]) -> None:
    """Where nothing writes, a view is as good as a copy. Each `view` there becomes a `reshape`, so
    that the program takes inputs with other strides than those that it was traced with. That
    holds because a functional graph writes only its inputs, and reads no older view afterwards."""
    aliases = Aliases(graph)
    kept = aliases.bases_read_by([graph.output_node(), *filter(needs_strides, graph.nodes)])
    for node in list(graph.nodes):
        if node.target in _RESHAPES:
            source = node.args[0]
            while source.target is aten.reshape.default:
                source = source.args[0]
            _become(node, aten.reshape.default, source, arguments_of(node).popitem()[1])
        elif _is_copy(node) and node not in kept and not aliases.may_change(node.args[0]):
            source = node.args[0]
            layout = arguments_of(node).get("memory_format")
            only_reshaped = all(user.target in _RESHAPES for user in node.users)
            if layout in (None, torch.preserve_format) or only_reshaped:
                _replace(node, source)
            else:
                _become(node, aten.contiguous.default, source, memory_format=layout)


def _has_shape(node: Node, *sizes: Any) -> bool:
    shape = tuple(node.meta["val"].shape)
    return len(shape) == len(sizes) and statically_known_true(sym_eq(shape, sizes))


def _is_identity(node: Node) -> bool:
    match node.target:
        case aten.dropout.default:
            return node.args[2] is False or node.args[1] == 0
        case aten.slice.Tensor if arguments_of(node)["step"] != 1:
            return False
        case aten.slice.Tensor | aten.expand.default | aten.view.default | aten.reshape.default:
            return _has_shape(node, *node.args[0].meta["val"].shape)
    return node.target in _IDENTITIES


def _drop_identities(graph: Graph) -> None:
    if any(torch.Tag.inplace_view in getattr(node.target, "tags", ()) for node in graph.nodes):
        return  # which would change the shape under both names
    for node in list(graph.nodes):
        if _is_identity(node):
            _replace(node, node.args[0])


def _unrepeated(node: Node) -> Node | None:
    """The keys or values that `node` copies, if it only repeats each of their heads."""
    chain = [node]
    for op in aten.reshape.default, aten.expand.default, aten.unsqueeze.default:
        if chain[-1].target is not op:
            return None
        chain.append(chain[-1].args[0])
    _, expanded, unsqueezed, source = chain
    if source.meta["val"].dim() != 4 or unsqueezed.args[1] not in (2, -3):
        return None
    (batch, heads, *rest), times = source.meta["val"].shape, expanded.meta["val"].shape[2]
    repeats = _has_shape(expanded, batch, heads, times, *rest)
    return source if repeats and _has_shape(node, batch, heads * times, *rest) else None


def _group_queries(graph: Graph) -> None:
    """Attention shares a head among queries itself, so it needs no copies of a KV cache."""
    aliases, op = Aliases(graph), aten.scaled_dot_product_attention.default
    for node in [node for node in graph.nodes if node.target is op]:
        query, key, value, *rest = node.args
        keys, values = _unrepeated(key), _unrepeated(value)
        if not keys or not values or aliases.may_change(keys) or aliases.may_change(values):
            continue
        if query.meta["val"].dim() != 4:
            continue
        heads = [each.meta["val"].shape[1] for each in (query, key, value, keys, values)]
        if statically_known_true(sym_eq(heads[1:], [heads[0]] * 2 + [heads[3]] * 2)):
            _become(node, op, query, keys, values, *rest, **{**node.kwargs, "enable_gqa": True})


def _share_repeats(graph: Graph) -> None:
    """Computes once what the graph computes again from the same values, as each layer of a
    transformer does with its mask."""
    aliases = Aliases(graph)
    first: dict[tuple[Any, str], Node] = {}
    for node in list(graph.nodes):
        is_ours = not isinstance(node.target, OpOverload) or node.target.namespace == "aten"
        if node.op != "call_function" or node.is_impure() or not is_ours:
            continue
        if isinstance(node.target, HigherOrderOperator):
            continue  # whose body may draw random numbers
        if aliases.is_returned(node) or any(map(aliases.may_change, [node, *node.all_input_nodes])):
            continue
        # As text, 1 differs from 1.0 and True, and 0.0 from -0.0.
        earlier = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
        if earlier is not node:
            _replace(node, earlier)
