"""Makes an exported graph refuse the inputs that its trace does not hold for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from .._errors import Unimplemented
from ._simplify import reads_strides

aten = torch.ops.aten


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def fixed_shape(tensor: torch.Tensor) -> list[int | None]:
    """With None for each dynamic size."""
    return [int(size) if size.is_number else None for size in map(_expression, tensor.shape)]


class _Guards:
    def __init__(self, exported: ExportedProgram, dynamic_shapes: Any) -> None:
        # Tracing takes a size for at least 2. As in PyTorch, the result serves for 0 and 1 too,
        # unless that bound was asked for.
        asked = {getattr(dim, "min", None) for dim in tree_leaves(dynamic_shapes)}
        self._idle_bounds = {0} if 2 in asked else {0, 2}
        self._graph, self._ranges = exported.graph, exported.range_constraints
        self._tracer = GraphAppendingTracer(self._graph)
        self._values: dict[Any, Any] = {}
        self._words: dict[Any, Any] = {}  # each symbol, in terms of the arguments

    def read(self, op: Any, node: Node, *args: int) -> Proxy:
        return Proxy(self._graph.call_function(op, (node, *args)), self._tracer)

    def _check(self, condition: Any, message: str) -> None:
        if condition is not True:
            condition = condition.node if isinstance(condition, Proxy) else condition
            self._graph.call_function(aten._assert_scalar.default, (condition, message))

    def _evaluate(self, expression: Any) -> Any:
        return sympy_interp(PythonReferenceAnalysis, self._values, expression)

    def _describe(self, expression: Any) -> str:
        return str(expression.xreplace(self._words))

    def knows(self, expression: Any) -> bool:
        return bool(expression.free_symbols <= self._values.keys())

    def match(self, what: str, value: Proxy, expression: Any, is_size: bool) -> None:
        """Requires that `value` is `expression`, which may bring one new symbol."""
        if self.knows(expression):
            wanted = self._evaluate(expression)
            self._check(value == wanted, f"{what} must equal {self._describe(expression)}")
            return
        symbol, *others = expression.free_symbols - self._values.keys()
        step, rest = expression.coeff(symbol), expression.subs(symbol, 0)
        if (
            others
            or not step.is_Integer
            or not self.knows(rest)
            or expression != step * symbol + rest
        ):
            raise Unimplemented(f"export: cannot check that {what} is {expression}")
        words = (sympy.Symbol(what) - rest.xreplace(self._words)) / step
        if rest != 0:
            value = value - self._evaluate(rest)
        if step != 1:
            counted = self._describe(words * step)
            self._check(value % int(step) == 0, f"{counted} must be a multiple of {step}")
            value = value // int(step)
        self._values[symbol], self._words[symbol] = value, words
        bounds = self._ranges[symbol]
        if bounds.lower.is_Integer and not (is_size and bounds.lower in self._idle_bounds):
            least = self._describe(expression.subs(symbol, bounds.lower))
            self._check(value >= int(bounds.lower), f"{what} must be at least {least}")
        if bounds.upper.is_Integer and bounds.upper < 2**63 - 2:
            most = self._describe(expression.subs(symbol, bounds.upper))
            self._check(value <= int(bounds.upper), f"{what} must be at most {most}")

    def assume(self, condition: Any) -> None:
        message = f"the model was traced for {self._describe(condition)}"
        self._check(self._evaluate(condition), message)

    def proxy(self, node: Node) -> Proxy:
        return Proxy(node, self._tracer)


def add_guards(exported: ExportedProgram, inputs: Mapping[Node, str], dynamic_shapes: Any) -> None:
    """Checks the dynamic sizes of `inputs`, and what tracing assumed of them."""
    graph, guards = exported.graph, _Guards(exported, dynamic_shapes)
    sizes, strides = [], []
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node, name in inputs.items():
            example = node.meta["val"]
            if not isinstance(example, torch.Tensor):
                sizes.append((name, guards.proxy(node), example))
                continue
            for dim, size in enumerate(fixed_shape(example)):
                if size is None:
                    value = guards.read(aten.sym_size.int, node, dim)
                    sizes.append((f"{name}.shape[{dim}]", value, example.shape[dim]))
            if reads_strides(graph):
                offset = guards.read(aten.sym_storage_offset.default, node)
                strides.append((f"{name}.storage_offset()", offset, example.storage_offset()))
                for dim, stride in enumerate(example.stride()):
                    value = guards.read(aten.sym_stride.int, node, dim)
                    strides.append((f"{name}.stride({dim})", value, stride))
        sizes.sort(key=lambda each: not _expression(each[2]).is_Symbol)
        for what, value, size in sizes + strides:
            guards.match(what, value, _expression(size), is_size=value.node not in inputs)
        symbolic = [size for *_, size in sizes if isinstance(size, torch.SymInt)]
        for condition in _assumptions(symbolic[0].node.shape_env) if symbolic else ():
            if guards.knows(condition):
                guards.assume(condition)


def _assumptions(shapes: Any) -> list[Any]:
    """What the model's branches took for granted, beyond the ranges of the sizes."""
    conditions = dict.fromkeys(shapes.replace(guard.expr) for guard in shapes.guards)
    return [each for each in conditions if shapes._maybe_evaluate_static(each, axioms=()) is None]
