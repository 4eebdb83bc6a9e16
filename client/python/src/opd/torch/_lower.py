"""Lowers an ATen graph to the text of a program.

The graph's nodes have their fake values in `meta["val"]`, as tracing leaves them. Call `simplify`
first, and see that nothing is `unsupported`.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node, map_arg

from ._aliases import Aliases, nodes_in
from ._text import Text, prose

aten = torch.ops.aten

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(PurePath(torch.__file__).parent) + "/"
_SAME_NAME = "add sub mul floordiv mod truediv pow eq ne lt le gt ge"
_ON_NUMBERS: dict[Any, str] = {
    **{getattr(operator, name): name for name in _SAME_NAME.split()},
    **{getattr(math, name): name for name in ("sqrt", "floor", "ceil", "trunc", "pow")},
    torch.sym_min: "min",
    torch.sym_max: "max",
    torch.sym_float: "float",
    torch.sym_int: "trunc",
    torch.sym_not: "not",
    torch.sym_ite: "choose",
    torch._sym_sqrt: "sqrt",
    operator.not_: "not",
    min: "min",
    max: "max",
}
_ON_BOOLS: dict[Any, str] = {operator.and_: "and", operator.or_: "or"}
_ON_TENSORS: dict[Any, str] = {
    aten.sym_size.int: "size",
    aten.sym_stride.int: "stride",
    aten.sym_storage_offset.default: "offset",
}
_SPELLED_OUT = (operator.neg, operator.pos, operator.abs, abs, torch.sym_sum)
_KINDS = (
    (torch.Tensor, "Tensor"),
    (bool | torch.SymBool, "bool"),
    (int | torch.SymInt, "int"),
    (float | torch.SymFloat, "float"),
    (str, "str"),
    (type(None), "Tensor?"),
)


def kind_of(value: Any) -> str:
    """The schema's type for a node or a literal."""
    value = value.meta.get("val") if isinstance(value, Node) else value
    for types, kind in _KINDS:
        if isinstance(value, types):
            return kind
    raise TypeError(f"a program cannot take or return a {type(value).__name__}")


def source_of(node: Node) -> str:
    """The innermost line of the node's stack that is not PyTorch's own, as in "model.py:12"."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    return f"{PurePath(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""


def _opcode(node: Node) -> str | None:
    if node.target in _ON_TENSORS:
        return _ON_TENSORS[node.target]
    if node.target is round and len(node.args) == 1:
        return "round"
    if node.target in _ON_BOOLS:
        return _ON_BOOLS[node.target] if kind_of(node) == "bool" else None
    return _ON_NUMBERS.get(node.target)


def is_instruction(node: Node) -> bool:
    """Whether the machine does this itself, with no operator."""
    return node.op == "call_function" and (node.target in _SPELLED_OUT or bool(_opcode(node)))


class Lowering:
    """Give each placeholder that is used a value in `values`, and then call `body`."""

    def __init__(self, module: GraphModule) -> None:
        self.text = Text()
        self.aliases = Aliases(module.graph)
        self.values: dict[Node, Any] = {}
        """Each node's register or literal, or a list of them."""
        self.constants: dict[str, torch.Tensor] = {}
        """The tensors that the graph holds itself, by their names as weights."""
        self._module = module

    def argument(self, node: Node, name: str) -> None:
        self.values[node] = self.text.argument(kind_of(node), name, self.aliases.is_written(node))

    def weight(self, node: Node, name: str) -> None:
        if node.users:
            self.values[node] = self.text.compute("weight", name, name=node.name)

    def operand(self, value: Any) -> Any:
        return map_arg(value, self.values.__getitem__)

    def body(self) -> None:
        graph = self._module.graph
        # Ahead of the calls, since the daemon fuses only those that are next to each other.
        for node in graph.find_nodes(op="get_attr"):
            self.constants[node.target] = operator.attrgetter(node.target)(self._module)
            self.weight(node, node.target)
        for node in graph.nodes:
            if node.op == "call_function":
                self.text.source = source_of(node)
                self.values[node] = self._lower(node)
        self.text.source = ""

    def _lower(self, node: Node) -> Any:
        text, args = self.text, self.operand(node.args)
        if opcode := _opcode(node):
            return text.compute(opcode, *args)
        match node.target:
            case operator.getitem:
                return args[0][args[1]]
            case aten._assert_scalar.default:
                return text.do("guard", args[0], True, prose(args[1]))
            case operator.pos:
                return args[0]
            case operator.neg:
                return text.compute("mul", args[0], -1)
            case target if target in (abs, operator.abs):
                return text.compute("max", args[0], text.compute("mul", args[0], -1))
            case torch.sym_sum:
                total, *terms = args[0] if isinstance(args[0], list | tuple) else args
                for term in terms:
                    total = text.compute("add", total, term)
                return total
        return self._call(node)

    def _call(self, node: Node) -> Any:
        returns, examples = node.target._schema.returns, node.meta.get("val")
        args, kwargs = self.operand(node.args), self.operand(node.kwargs)
        name = node.target.overloadpacket.__name__.strip("_")
        results: list[Any] = self.text.call(node.target.name(), args, kwargs, [name] * len(returns))
        for i, declared in enumerate(returns):
            if isinstance(declared.type, torch.ListType) and node.users:
                items = [name] * len(examples if len(returns) == 1 else examples[i])
                results[i] = self.text.do("unpack", results[i], outputs=items)
        return results[0] if len(results) == 1 else results


class Lowered(NamedTuple):
    text: str
    constants: dict[str, torch.Tensor]
    """Weights that the graph holds itself. Load them with the program."""
    written: list[int]
    """The positions of the placeholders that it writes."""


def lower(module: GraphModule, weights: Mapping[int, str] | None = None) -> Lowered:
    """The program's arguments are the placeholders, in order, but for those whose positions
    `weights` gives names. It returns the graph's outputs, which are a flat sequence or one node."""
    lowering, weights = Lowering(module), weights or {}
    inputs = module.graph.find_nodes(op="placeholder")
    for position, node in enumerate(inputs):
        if position in weights:
            lowering.weight(node, weights[position])
        else:
            lowering.argument(node, node.name)
    lowering.body()
    outputs = module.graph.output_node().args[0]
    outputs = outputs if isinstance(outputs, list | tuple) else nodes_in(outputs)
    text = lowering.text.finish([*map(kind_of, outputs)], lowering.operand(outputs))
    written = [i for i, node in enumerate(inputs) if lowering.aliases.is_written(node)]
    return Lowered(text, lowering.constants, written)
