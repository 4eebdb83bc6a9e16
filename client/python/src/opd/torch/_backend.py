"""The backend that `torch.compile` finds under the name "opd"."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence, Set
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _special_op_to_preserve_cia
from torch._guards import TracingContext
from torch._prims.rng_prims import run_with_rng_state
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils._pytree import tree_leaves

from . import _link, _recipes
from ._decompose import decompositions, obstacle
from ._overlaps import guard_overlaps
from ._sharing import holds_of_autograd
from ._simplify import simplify
from ._split import Split
from ._stages import Stages, is_random
from ._symbols import Symbols

aten = torch.ops.aten

# Composites with kernels of their own in the daemon. Autograd needs them taken apart.
_WHOLE = (
    aten.linear.default,
    aten.matmul.default,
    aten.scaled_dot_product_attention.default,
    aten.layer_norm.default,
    aten.rms_norm.default,
    aten.conv2d.default,
)

_named: set[str] = set()


def backend(module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        warnings.warn(f"opd: the backend ignores {' and '.join(settings)}", stacklevel=1)
    ops = _link.find().ops
    writes: list[bool] = []

    def forward(graph: GraphModule, examples: Sequence[Any], holds: int) -> Callable[..., Any]:
        writes.extend(each.mutates_data for each in TracingContext.get().fw_metadata.input_info)
        return _compile(graph, examples, ops=ops, holds=holds)

    compiler = aot_autograd(
        inference_compiler=functools.partial(forward, holds=0),
        fw_compiler=functools.partial(forward, holds=holds_of_autograd()),
        bw_compiler=functools.partial(_compile, ops=ops, holds=None),
        decompositions=_decompositions(ops),
        keep_inference_input_mutations=True,
    )
    whole = () if _records_gradients(module) else _WHOLE
    with _override_composite_implicit_decomp(dict.fromkeys(whole, _special_op_to_preserve_cia)):
        compiled: Callable[..., Any] = compiler(module, inputs)
    return guard_overlaps(compiled, module, inputs) if any(writes) else compiled


@functools.lru_cache(1)
def _decompositions(ops: frozenset[str]) -> dict[Any, Callable[..., Any]]:
    """Those of random operators would draw other numbers than eager mode does."""
    seeded = torch.Tag.nondeterministic_seeded
    table = {op: function for op, function in decompositions(ops).items() if seeded not in op.tags}
    return table | _recipes.DECOMPOSITIONS


def _records_gradients(module: GraphModule) -> bool:
    nodes = (node for node in module.graph.nodes if node.op != "placeholder")
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    return any(isinstance(value, torch.Tensor) and value.grad_fn for value in values)


def _weights_of(module: GraphModule) -> set[Node]:
    """The inputs that Dynamo takes for parameters and buffers, and whose layouts it guards."""
    static = set(TracingContext.get().fw_metadata.static_input_indices)
    return {
        node
        for i, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if i in static
        and isinstance(value := node.meta.get("val"), torch.Tensor)
        and not has_free_symbols(value)
        and value.numel()
    }


def _tidy(module: GraphModule, ops: Set[str]) -> None:
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        node.replace_all_uses_with(node.args[0])
    for node in graph.nodes:
        if node.target is run_with_rng_state:  # which checkpointing leaves with no fake value
            args, kwargs = map_arg((node.args[2:], node.kwargs), lambda each: each.meta["val"])
            with TracingContext.get().fake_mode:
                node.meta["val"] = node.args[1](*args, **kwargs)
    output = graph.output_node()
    before = list(output.args[0])
    # What runs in PyTorch may count on eager's strides, as a custom kernel often does.
    simplify(module, needs_strides=lambda node: bool(obstacle(node, ops)) or is_random(node))
    # Autograd tells results apart by identity, so none may have become another or an input.
    with graph.inserting_before(output):
        after = [
            new if new is old else _alias(new)
            for old, new in zip(before, output.args[0], strict=True)
        ]
    output.args = (after,)


def _alias(node: Any) -> Any:
    if not isinstance(node, Node) or not isinstance(node.meta.get("val"), torch.Tensor):
        return node
    alias = node.graph.call_function(aten.alias.default, (node,))
    alias.meta["val"] = node.meta["val"]
    return alias


def _compile(
    module: GraphModule, _: Sequence[Any], *, ops: Set[str], holds: int | None
) -> Callable[..., Any]:
    """A backward graph has no `holds`, and no weights: it finds them already shared."""
    weights = set() if holds is None else _weights_of(module)
    _tidy(module, ops)
    symbols = Symbols(module.graph)
    stages = Stages(module.graph, ops, symbols, weights)
    for name in sorted(stages.missing - _named):
        _named.add(name)
        warnings.warn(f"opd: {name} runs in PyTorch, since the daemon lacks it", stacklevel=1)
    forward = Split(module, stages, symbols, weights, holds or 0).module.forward

    def run(inputs: list[Any]) -> Any:
        # AOTAutograd itself tells autograd of the views and the writes.
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
