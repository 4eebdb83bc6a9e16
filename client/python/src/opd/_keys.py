"""Sets of dispatch keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ._errors import NotFound

# Both lowest first. A functionality with {} has a key for each backend.
_BACKENDS = ("CPU", "PrivateUse1", "PrivateUse2", "PrivateUse3", "Meta")
_FUNCTIONALITIES = (
    "{}",
    "BackendSelect",
    "Python",
    "ADInplaceOrView",
    "Autograd{}",
    "Tracer",
    "AutocastCPU",
    "FuncTorchBatched",
)
DEVICES = frozenset(backend.lower() for backend in _BACKENDS)
_ALL_BACKENDS = (1 << len(_BACKENDS)) - 1
_BITS = {
    pattern.format(backend): 1 << (len(_BACKENDS) + f) | ("{}" in pattern) << b
    for f, pattern in enumerate(_FUNCTIONALITIES)
    for b, backend in enumerate(_BACKENDS)
}


def _bits_of(keys: str | Iterable[str]) -> int:
    if isinstance(keys, KeySet):
        return keys._bits
    bits = 0
    for key in [keys] if isinstance(keys, str) else keys:
        if key not in _BITS:
            raise NotFound(f"{key!r} is not a runtime key; those are {', '.join(_BITS)}")
        bits |= _BITS[key]
    return bits


class KeySet:
    """An immutable set of runtime keys, which iterates from the lowest priority to the highest.

    As in the dispatcher, functionalities and backends are stored apart. So a set with CPU and
    AutogradMeta also has Meta and AutogradCPU, and removing one Autograd key removes them all.
    """

    __slots__ = ("_bits",)

    def __init__(self, *keys: str | Iterable[str]) -> None:
        self._bits = 0
        for some in keys:
            self._bits |= _bits_of(some)

    @staticmethod
    def _of(bits: int) -> KeySet:
        keys = KeySet()
        keys._bits = bits
        return keys

    @property
    def highest(self) -> str:
        """The key that would be selected, or "Undefined"."""
        return ["Undefined", *self][-1]

    def below(self, key: str) -> KeySet:
        """The keys of lower functionalities than `key`'s."""
        return self._of(self._bits & ((_bits_of(key) & ~_ALL_BACKENDS) - 1))

    def __or__(self, keys: str | Iterable[str]) -> KeySet:
        return self._of(self._bits | _bits_of(keys))

    def __and__(self, keys: str | Iterable[str]) -> KeySet:
        return self._of(self._bits & _bits_of(keys))

    def __sub__(self, keys: str | Iterable[str]) -> KeySet:
        return self._of(self._bits & (~_bits_of(keys) | _ALL_BACKENDS))

    def __contains__(self, key: str) -> bool:
        return key in _BITS and self._bits & _BITS[key] == _BITS[key]

    def __iter__(self) -> Iterator[str]:
        return (key for key in _BITS if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, KeySet) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"KeySet({', '.join(map(repr, self))})"
