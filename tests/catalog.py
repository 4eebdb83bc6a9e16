"""Writes the list of operators, by asking a daemon what it has and trying each in every dtype."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from bench.sweep import SIZES, make_arguments
from conformance.cases import map_leaves
from conformance.pytorch import Operator, tensors_in
from harness import Daemon, Peer, RpcError, build_folder
from harness.torch_wire import name_of, to_wire

PAGE = Path(__file__).parents[1] / "docs/operator-list.md"
HEADING = """\
# List of operators

The daemon has {count} overloads. `./dev catalog` writes this page by trying each in every dtype:
that of its data, or for a factory that of its result. Indices and masks keep their own.
`opctl schema NAME` shows the arguments, and [Operators](operators.md) describes the results.

A name that ends in `_` works in place, and `default` is the overload with no name. The floats are
`float16`, `bfloat16`, `float32` and `float64`; the integers are `uint8` and `int8` to `int64`.

| Operator | Overloads | Dtypes |
|---|---|---|
"""
GROUPS = {
    "floats": [torch.float16, torch.bfloat16, torch.float32, torch.float64],
    "integers": [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64],
    "bool": [torch.bool],
}


def succeeds(peer: Peer, operator: Operator, arguments: dict[str, Any]) -> bool:
    ids: list[int] = []

    def encode(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            ids.append(len(ids) + 1)
            return peer.ask("put", id=ids[-1], tensor=to_wire(value))
        is_name = isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device)
        return name_of(value) if is_name else value

    try:
        peer.ask("call", op=operator.overload, kwargs=map_leaves(encode, arguments))
    except RpcError:
        return False
    finally:
        peer.ask("free", ids=ids)
    return True


def accepts(peer: Peer, operator: Operator, dtype: torch.dtype) -> bool:
    """If there is an `out`, one of some dtype has to do."""
    arguments = make_arguments(operator, SIZES[0] // 10, dtype)
    outs = [parameter.name for parameter in operator.schema.arguments if parameter.is_out]
    if not tensors_in({name: value for name, value in arguments.items() if name not in outs}):
        arguments = make_arguments(operator, 100, dtype)  # which any dtype can count to
        arguments |= {a.name: dtype for a in operator.schema.arguments if a.name == "dtype"}
    for out_dtype in [dtype, torch.float32, torch.bool, torch.int64] if outs else [dtype]:
        arguments |= {name: torch.empty(0, dtype=out_dtype) for name in outs}
        if succeeds(peer, operator, arguments):
            return True
    return False


def dtypes_of(peer: Peer, operator: Operator) -> str:
    words = []
    for group, dtypes in GROUPS.items():
        accepted = [name_of(dtype) for dtype in dtypes if accepts(peer, operator, dtype)]
        words += [group] if len(accepted) == len(dtypes) else accepted
    if not words:
        sys.exit(f"catalog: no call of {operator.name} works; it needs a row in bench/sweeps/")
    return "all" if words == list(GROUPS) else ", ".join(words)


def page(peer: Peer) -> str:
    names = [name for name in peer.ask("ops") if name.startswith("aten::")]
    rows: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        base, _, overload = name.removeprefix("aten::").partition(".")
        rows[base, dtypes_of(peer, Operator(name))].append(overload or "default")
    lines = (
        f"| `{base}` | {', '.join(own)} | {dtypes} |\n" for (base, dtypes), own in rows.items()
    )
    return HEADING.format(count=len(names)) + "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev catalog", description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the page is out of date")
    check = parser.parse_args().check
    with Daemon(opd=build_folder() / "opd") as daemon:
        text = page(daemon.connect())
    if not check:
        PAGE.write_text(text)
    elif PAGE.read_text() != text:
        sys.exit(f"catalog: {PAGE.name} is out of date; run ./dev catalog")


if __name__ == "__main__":
    main()
