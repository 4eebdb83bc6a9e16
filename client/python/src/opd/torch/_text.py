"""Writes the text form of a program. Whatever comes from a user goes through `spell` or `Names`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

_LONGEST_STRING = 1000  # characters, which the daemon's limit in bytes always holds
DTYPES = frozenset(
    {torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.bool}
    | {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}
)


@dataclass(frozen=True)
class Register:
    name: str


class Names:
    """Gives out identifiers, each once, that are as like the wanted ones as may be."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def take(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)[:100]
        name = stem = stem if stem[:1].isalpha() else f"v{stem}"
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def is_literal(value: object) -> bool:
    """Whether a program can hold this value, which is no list."""
    if isinstance(value, torch.device):
        return bool(value.type == "cpu")
    if isinstance(value, torch.dtype | torch.layout):
        return value in DTYPES or value == torch.strided
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return value is None or isinstance(value, float | str | torch.memory_format)


def spell(value: Any) -> str:
    if isinstance(value, Register):
        return f"%{value.name}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spell, value))}]"
    if not is_literal(value):
        raise TypeError(f"a program cannot hold {value!r}")
    if isinstance(value, torch.device):
        return spell(value.type)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return spell(str(value).removeprefix("torch."))
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if value is None or isinstance(value, bool):
        return str(value)
    return repr(float(value) if isinstance(value, float) else int(value))


def prose(words: str) -> str:
    """A message or a source line, cut down to what a string in a program may be."""
    return "".join(c if c.isprintable() else " " for c in words[:_LONGEST_STRING])


class Text:
    """A program that is being written."""

    def __init__(self) -> None:
        self.source = ""
        """The source line of the instructions to come."""
        self._names = Names()
        self._arguments: list[str] = []
        self._lines: list[str] = []

    def argument(self, kind: str, name: str, written: bool = False) -> Register:
        register = Register(self._names.take(name))
        mark = f"(a{len(self._arguments)}!)" if written else ""
        self._arguments.append(f"{kind}{mark} {register.name}")
        return register

    def do(self, opcode: str, *operands: Any, outputs: Sequence[str] = ()) -> list[Register]:
        return self._add(f"{opcode} {', '.join(map(spell, operands))}".rstrip(), outputs)

    def compute(self, opcode: str, *operands: Any, name: str = "") -> Register:
        return self.do(opcode, *operands, outputs=[name or opcode])[0]

    def call(
        self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any], outputs: Sequence[str]
    ) -> list[Register]:
        operands = [*map(spell, args), *(f"{key}={spell(each)}" for key, each in kwargs.items())]
        return self._add(f"call {op}({', '.join(operands)})", outputs)

    def _add(self, instruction: str, outputs: Sequence[str]) -> list[Register]:
        registers = [Register(self._names.take(name)) for name in outputs]
        left = f"{', '.join(map(spell, registers))} = " if registers else ""
        source = f" @ {spell(prose(self.source))}" if self.source else ""
        self._lines.append(f"  {left}{instruction}{source}\n")
        return registers

    def finish(self, returns: Sequence[str], values: Sequence[Any]) -> str:
        """`returns` are as in a schema, such as "Tensor logits"."""
        self.source = ""
        self.do("return", *values)
        header = f"program({', '.join(self._arguments)}) -> ({', '.join(returns)})\n"
        return header + "".join(self._lines)
