"""The little that the package needs from a schema, as the daemon prints it."""

import re
from typing import NamedTuple

_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_INNERMOST = re.compile(r"(?<=[\w\]?])\([^()]*\)|\[[^\[\]]*\]")


class Argument(NamedTuple):
    name: str
    keyword_only: bool
    written: bool


class Signature(NamedTuple):
    arguments: list[Argument]
    returns_tensor: list[bool]  # or lists of them, for each return


def parse(schema: str) -> Signature:
    # Strings, brackets and alias annotations go first, so that every comma left parts two items.
    text = " " + _STRING.sub("", schema).partition("(")[2]
    while _INNERMOST.search(text):
        text = _INNERMOST.sub(lambda inner: "!" if "!" in inner[0] else "_", text)
    inputs, _, outputs = text.partition(") -> ")
    arguments, keyword_only = [], False
    for item in _items(inputs):
        if item == "*":
            keyword_only = True
        else:
            kind, _, name = item.partition("=")[0].rpartition(" ")
            arguments.append(Argument(name, keyword_only, "!" in kind))
    returns_tensor = [item.startswith("Tensor") for item in _items(outputs.strip("()"))]
    return Signature(arguments, returns_tensor)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
