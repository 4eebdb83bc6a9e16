"""Decides what a model file stores, so that memory which several weights share is there once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from ._text import Register, Text

PROGRAM_TENSOR = "opd.program"
_RESERVED = (PROGRAM_TENSOR, "__metadata__")


class _Weight(NamedTuple):
    """One view of some memory, and every name that it has."""

    tensor: torch.Tensor
    names: list[str]

    @property
    def start(self) -> int:
        return int(self.tensor.data_ptr())

    @property
    def end(self) -> int:
        tensor = self.tensor
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return self.start + (int((last + 1) * tensor.itemsize) if tensor.numel() else 0)


def _overlapping(tensors: Mapping[str, torch.Tensor]) -> Iterator[list[_Weight]]:
    """Groups the views of each storage whose spans overlap, with the lowest first."""
    storages: dict[object, dict[object, _Weight]] = {}
    for name, tensor in tensors.items():
        views = storages.setdefault((tensor.untyped_storage().data_ptr(), tensor.dtype), {})
        view = tensor.storage_offset(), tensor.shape, tensor.stride()
        views.setdefault(view, _Weight(tensor.detach(), [])).names.append(name)
    for views in storages.values():
        group: list[_Weight] = []
        end = 0
        for weight in sorted(views.values(), key=lambda weight: weight.start):
            if group and weight.start >= end:
                yield group
                group = []
            group.append(weight)
            end = max(end, weight.end)
        yield group


class Weights:
    """Adds to a program the instructions that give it `tensors`."""

    def __init__(self, text: Text, tensors: Mapping[str, torch.Tensor], keep_strides: bool) -> None:
        self.stored: dict[str, torch.Tensor] = {}
        """What the file must hold."""
        self.registers: dict[str, Register] = {}
        """For each of `tensors`."""
        self._text, self._taken = text, {*tensors, *_RESERVED}
        for group in _overlapping(tensors):
            span = max(weight.end for weight in group) - group[0].start
            is_smaller = span < sum(weight.tensor.nbytes for weight in group)
            if is_smaller or (keep_strides and not all(w.tensor.is_contiguous() for w in group)):
                self._add_views(group, span)
            else:
                for weight in group:
                    self._name(weight, self._store(weight.names[0], weight.tensor))

    def _name(self, weight: _Weight, register: Register) -> None:
        self.registers |= dict.fromkeys(weight.names, register)

    def _store(self, name: str, tensor: torch.Tensor) -> Register:
        if name in _RESERVED:
            while name in self._taken:
                name += "_"
        self.stored[name] = tensor.contiguous()
        return self._text.compute("weight", name, name=name)

    def _add_views(self, group: list[_Weight], span: int) -> None:
        text, first = self._text, group[0]
        whole = next(
            (w for w in group if w.tensor.is_contiguous() and w.tensor.nbytes == span), None
        )
        if whole:
            base = self._store(whole.names[0], whole.tensor)
            self._name(whole, base)
        else:
            flat = first.tensor.as_strided([span // first.tensor.itemsize], [1])
            base = self._store(first.names[0], flat)
        for weight in group:
            if weight is not whole:
                tensor = weight.tensor
                skipped = tensor.storage_offset() - first.tensor.storage_offset()
                offset = text.compute("add", text.compute("offset", base), skipped)
                args = base, tuple(tensor.shape), tensor.stride(), offset
                self._name(weight, *text.call("aten::as_strided", args, {}, weight.names[:1]))
