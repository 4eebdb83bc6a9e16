"""Sets of dispatch keys."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ._errors import FailedPrecondition, NotFound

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
_IN_NO_SET = frozenset(
    {"Autograd", "BatchRule", "CompositeExplicitAutograd", "CompositeImplicitAutograd", "Undefined"}
)
_BUILT_IN = tuple(_BITS)


class KeySet:
    """An immutable set of runtime keys, which iterates from the lowest priority to the highest.

    As in the dispatcher, functionalities and backends are stored apart. So a set with CPU and
    AutogradMeta also has Meta and AutogradCPU, and removing one Autograd key removes them all.

    Any other name is taken for a client's key. Only the daemon knows the priority of those, so
    they come last, and `highest` and `below` fail, unless the set derives from a frame's.
    """

    __slots__ = ("_bits", "_order", "_own")

    def __init__(self, *keys: str | Iterable[str]) -> None:
        self._bits = 0
        self._own: frozenset[str] = frozenset()
        self._order = _BUILT_IN  # every key whose priority is known
        for some in keys:
            if isinstance(some, KeySet):
                self._bits |= some._bits
                self._own |= some._own
                self._order = max(self._order, some._order, key=len)
            else:
                for key in [some] if isinstance(some, str) else some:
                    self._add(key)

    def _add(self, key: str) -> None:
        if key in _BITS:
            self._bits |= _BITS[key]
        elif isinstance(key, str) and key not in _IN_NO_SET:
            self._own |= {key}
        else:
            raise NotFound(f"{key!r} is not a runtime key; built in are {', '.join(_BITS)}")

    def _with(self, bits: int, own: Iterable[str]) -> KeySet:
        keys = KeySet()
        keys._bits, keys._own, keys._order = bits, frozenset(own), self._order
        return keys

    def _ranked(self, order: Iterable[str]) -> KeySet:
        """By the daemon's list of all its keys, and without any that has ended."""
        self._order = tuple(key for key in order if key not in _IN_NO_SET)
        return self._with(self._bits, self._own.intersection(self._order))

    def _check_ranked(self, *others: str) -> None:
        if unranked := self._own.union(others).difference(self._order):
            raise FailedPrecondition(
                f"this set does not know the priority of {min(unranked)!r}; "
                "the keys of a frame that includes it do"
            )

    @property
    def highest(self) -> str:
        """The key that would be selected, or "Undefined"."""
        self._check_ranked()
        return ["Undefined", *self][-1]

    def below(self, key: str) -> KeySet:
        """The keys of lower functionalities than `key`'s."""
        itself = KeySet(key)
        self._check_ranked(key)
        lower = KeySet(self._order[: self._order.index(key)]) - itself
        return self._with(self._bits & (lower._bits | _ALL_BACKENDS), self._own & lower._own)

    def __or__(self, keys: str | Iterable[str]) -> KeySet:
        return KeySet(self, keys)

    def __and__(self, keys: str | Iterable[str]) -> KeySet:
        other = KeySet(keys)
        return (self | other)._with(self._bits & other._bits, self._own & other._own)

    def __sub__(self, keys: str | Iterable[str]) -> KeySet:
        other = KeySet(keys)
        return self._with(self._bits & (~other._bits | _ALL_BACKENDS), self._own - other._own)

    def __contains__(self, key: str) -> bool:
        return self._bits & _BITS[key] == _BITS[key] if key in _BITS else key in self._own

    def __iter__(self) -> Iterator[str]:
        yield from (key for key in self._order if key in self)
        if self._own:
            yield from sorted(self._own.difference(self._order))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return set(self) == set(other) if isinstance(other, KeySet) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __repr__(self) -> str:
        return f"KeySet({', '.join(map(repr, self))})"
