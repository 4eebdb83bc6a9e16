"""Traces a module with torch.export, and writes its program and weights as a model file."""

from __future__ import annotations

from collections.abc import Iterable, Set
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from .._client import Client
from .._errors import InvalidArgument, Unimplemented
from ._decompose import decompositions, foreign_trait, unsupported
from ._guards import add_guards, fixed_shape
from ._lower import Lowering, kind_of, source_of
from ._simplify import reads_strides, simplify
from ._strides import keep_layouts
from ._text import Names
from ._weights import PROGRAM_TENSOR, Weights

aten = torch.ops.aten


def write_model(
    client: Client,
    path: Path,
    model: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
) -> None:
    ops = frozenset(client.ops())
    with torch.no_grad():
        exported = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        exported = exported.run_decompositions(decompositions(ops))
    text, tensors = _convert(exported, _argument_names(exported, args, kwargs), dynamic_shapes, ops)
    session = client._session
    program = bytearray(session.run(session.ask("assemble", text=text)))
    save_file(tensors | {PROGRAM_TENSOR: torch.frombuffer(program, dtype=torch.uint8)}, path)


def _joined(path: Iterable[Any]) -> str:
    """The name of a leaf of nested containers, as in "cache_0_keys"."""
    return "_".join(str(getattr(step, fields(step)[0].name)) for step in path)


def _argument_names(
    exported: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[str]:
    positional = exported.module_call_graph[0].signature.forward_arg_names[: len(args)]
    named = dict(zip(positional, args, strict=True)) | kwargs
    return [_joined(path) for path, _ in pytree.tree_leaves_with_path(named)]


def _returns(exported: ExportedProgram, outputs: list[Any]) -> list[str]:
    spec, names = exported.call_spec.out_spec, Names()
    if spec.is_leaf():
        return [kind_of(outputs[0])]
    # Some containers, as those of Hugging Face, can only be made of tensors.
    whole = pytree.tree_unflatten([torch.empty(0) for _ in outputs], spec)
    paths = [_joined(path) for path, _ in pytree.tree_leaves_with_path(whole)]
    paths = [f"output_{path}" if path[:1].isdigit() else path for path in paths]
    return [
        f"{kind_of(each)} {names.take(path)}" for each, path in zip(outputs, paths, strict=True)
    ]


def _write_in_place(node: Node, target: Node, ops: Set[str]) -> bool:
    """Turns `node`, which computes the new value of the input `target`, into the call that writes
    it, if nothing else reads the old value. A step of a cache then costs only what it changes."""
    if not isinstance(node.target, torch._ops.OpOverload) or list(target.users) != [node]:
        return False
    packet = getattr(aten, node.target.overloadpacket.__name__ + "_", None)
    in_place = getattr(packet, node.target._overloadname, None)
    if in_place is None or in_place.name() not in ops or torch.Tag.inplace_view in in_place.tags:
        return False
    if node.args[0] is not target or node.meta["val"].dtype != target.meta["val"].dtype:
        return False
    node.target = in_place
    return True


def _restore_writes(exported: ExportedProgram, ops: Set[str]) -> None:
    """A traced graph returns the new values of what the model writes. Makes it write them."""
    graph, output = exported.graph, exported.graph.output_node()
    inputs = {node.name: node for node in graph.find_nodes(op="placeholder")}
    results, writes = [], []
    for spec, value in zip(exported.graph_signature.output_specs, output.args[0], strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            writes.append((inputs[spec.target], value))
        elif spec.kind != OutputKind.TOKEN:
            raise InvalidArgument(
                f"export: the model writes its own {spec.target!r}, but a file's weights are "
                "read-only; call model.eval(), or pass that tensor as an argument"
            )
    output.args = (tuple(results),)
    with graph.inserting_before(output):
        for target, value in writes:
            if not _write_in_place(value, target, ops):
                graph.call_function(aten.copy_.default, (target, value)).meta = dict(value.meta)


def _refuse_unsupported(exported: ExportedProgram, ops: Set[str]) -> None:
    places: dict[str, str] = {}
    for node, what in unsupported(exported.graph_module, ops).items():
        places.setdefault(what, source_of(node))
    if places:
        listed = (f"{what} ({place})" if place else what for what, place in places.items())
        raise Unimplemented(f"export: the daemon cannot run {', '.join(listed)}")


def _convert(
    exported: ExportedProgram, names: list[str], dynamic_shapes: Any, ops: Set[str]
) -> tuple[str, dict[str, torch.Tensor]]:
    """Gives the program's text and what it needs stored."""
    module, graph = exported.graph_module, exported.graph
    specs = exported.graph_signature.input_specs
    nodes = list(zip(graph.find_nodes(op="placeholder"), specs, strict=True))
    given = [(node, spec) for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    inputs = {
        node: name
        for (node, spec), name in zip(given, names, strict=True)
        if not isinstance(spec.arg, ConstantArgument)
    }
    _restore_writes(exported, ops)
    keep_layouts(graph)
    add_guards(exported, inputs, dynamic_shapes)
    simplify(module)
    _refuse_unsupported(exported, ops)

    lowering = Lowering(module)
    text = lowering.text
    for node, name in inputs.items():
        lowering.argument(node, name)
    for node, name in inputs.items():
        if isinstance(example := node.meta["val"], torch.Tensor):
            if trait := foreign_trait(example):
                raise Unimplemented(f"export: the daemon cannot take {name} with {trait}")
            text.source = f"argument {name}"
            text.do("expect", lowering.values[node], example.dtype, fixed_shape(example))
    text.source = ""
    lowering.values |= {node: spec.arg.value for node, spec in given if node not in inputs}
    state = {**exported.state_dict, **exported.constants}
    held = {node: spec.target for node, spec in nodes if node.users and node not in lowering.values}
    weights = Weights(text, {name: state[name] for name in held.values()}, reads_strides(graph))
    lowering.values |= {node: weights.registers[name] for node, name in held.items()}
    lowering.body()
    outputs = list(graph.output_node().args[0])
    program = text.finish(_returns(exported, outputs), lowering.operand(outputs))
    return program, weights.stored | {k: v.contiguous() for k, v in lowering.constants.items()}
