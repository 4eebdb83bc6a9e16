"""What is kept whole, what is decomposed, and what is then still missing.

`ops` is always the set of the daemon's operators, as in `frozenset(client.ops())`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Set
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from ._lower import is_instruction
from ._text import DTYPES, is_literal

aten = torch.ops.aten

# PyTorch's default leaves these whole, yet it has decompositions into operators of the daemon's.
_MORE = (
    aten._native_batch_norm_legit_functional,
    aten.adaptive_max_pool2d,
    aten.adaptive_max_pool3d,
    aten.bucketize,
    aten.dist,
    aten.exponential,
    aten.narrow_copy,
    aten.native_batch_norm,
    aten.native_batch_norm_backward,
    aten.new_empty_strided,
    aten.permute_copy,
    aten.tril_indices,
    aten.triu_indices,
    aten.unfold,
    aten.upsample_bicubic2d,
    aten.upsample_trilinear3d,
    aten.view_copy,
)


def _var_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    variance = aten.var.correction(x, dim, correction=correction, keepdim=keepdim)
    return variance, aten.mean.dim(x, dim, keepdim)


def _bernoulli(x: Any, p: float, *, generator: Any = None) -> Any:
    if generator is not None:
        return NotImplemented
    return aten._to_copy(aten.rand_like(x, dtype=torch.float32) < p, dtype=x.dtype)


def _normal(x: Any, mean: float = 0, std: float = 1, *, generator: Any = None) -> Any:
    return aten.randn_like(x) * std + mean if generator is None else NotImplemented


# For these, PyTorch's own lead to its primitives, which the daemon lacks.
_OURS: dict[OpOverload, Callable[..., Any]] = {
    aten.bernoulli.p: _bernoulli,
    aten.exp2.default: lambda x: aten.pow.Scalar(2.0, x),
    aten.normal_functional.default: _normal,
    aten.var_mean.correction: _var_mean,
}


def decompositions(ops: Set[str]) -> dict[OpOverload, Callable[..., Any]]:
    """A table for `ExportedProgram.run_decompositions` or AOTAutograd. The former keeps whole even
    a composite operator, such as `linear`, that is not in the table."""
    table = get_decompositions(_MORE) | torch.export.default_decompositions().materialize() | _OURS
    return {op: function for op, function in table.items() if op.name() not in ops}


def obstacle(node: Node, ops: Set[str]) -> str | None:
    """Names what keeps this node out of a program, if anything does."""
    if node.op in ("placeholder", "output", "get_attr"):
        return None
    if node.target is operator.getitem:
        return obstacle(node.args[0], ops)
    is_operator = isinstance(node.target, OpOverload)
    name = str(node.target.name() if is_operator else getattr(node.target, "__name__", node.target))
    if not (is_instruction(node) or (is_operator and name in ops)):
        return name
    for leaf in tree_leaves((node, node.args, node.kwargs)):
        if not isinstance(leaf, Node):
            if not is_literal(leaf):
                return f"{name} with {leaf}"
        elif trait := foreign_trait(leaf.meta.get("val")):
            return f"{name} with {trait}"
    return None


def foreign_trait(value: Any) -> object:
    for leaf in tree_leaves(value):
        if isinstance(leaf, torch.Generator):
            return "a generator"
        if isinstance(leaf, torch.Tensor):
            if leaf.dtype not in DTYPES:
                return leaf.dtype
            if not is_literal(leaf.device):
                return f"the device {leaf.device}"
            if not is_literal(leaf.layout):
                return leaf.layout
    return None


def unsupported(module: GraphModule, ops: Set[str]) -> dict[Node, str]:
    """The nodes that no program can run, each with its `obstacle`."""
    return {node: why for node in module.graph.nodes if (why := obstacle(node, ops))}
