"""Runs a part of a graph in a daemon that shares no memory with this process, as over TCP.

Note [Weights by value]: PyTorch does not count every write to a weight, such as one through `.data`
or a NumPy array. So the bytes that the daemon holds are kept here too, and each call compares them
with the weight's, and sends those of a weight that differs.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import STORED, Elements
from .._tensor import Tensor as Handle
from .._wire import Fields
from . import _link
from ._layout import NAMES, bytes_in, write_back
from ._link import Link

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


def _span_of(tensor: Tensor) -> Elements:
    """Its memory from the first element to the last, which lasts only as long as it does."""
    name, size = NAMES[tensor.dtype], bytes_in(tensor)
    memory: Any = (ctypes.c_char * size).from_address(tensor.data_ptr()) if size else bytearray()
    return Elements(name, np.frombuffer(memory, STORED[name]))


def _view(link: Link, span: Handle, like: Tensor) -> Handle:
    args = span, tuple(like.shape), like.stride()
    view: Handle = link.session.run(link.session.call("aten::as_strided", args, {}))
    return view


def _name(link: Link, handle: Handle) -> Fields:
    return {"id": handle._handle(link.session)}


class Copy:
    """A weight's span in the daemon, which all programs share. See Note [Weights by value]."""

    def __init__(self, link: Link, weight: Tensor) -> None:
        name, array = _span_of(weight)
        self._session = session = link.session
        self._sent = Elements(name, array.copy())
        self.span = session.run(session.put(self._sent, "cpu"))
        self.known = True
        """Whether the daemon is sure to have the bytes that are kept here."""

    def push(self, weight: Tensor) -> None:
        sent = self._sent.array
        if self.known and not _memcmp(sent.ctypes.data, weight.data_ptr(), sent.nbytes):
            return
        self.known = False
        ctypes.memmove(sent.ctypes.data, weight.data_ptr(), sent.nbytes)
        self._session.run(self._session.send_elements(self.span, self._sent))
        self.known = True

    def pull(self, weight: Tensor) -> None:
        self._sent = self._session.run(self._session.fetch_elements(self.span))
        self.known = True
        if weight.numel():
            write_back(weight, self._sent.array)


def _copy_of(link: Link, weight: Tensor) -> Copy:
    key = weight.data_ptr(), bytes_in(weight), weight.dtype
    copy: Copy = link.copies.get(key) or link.copies.setdefault(key, Copy(link, weight))
    return copy


class Binding:
    """A program, loaded with copies of the weights at one set of addresses. It ends with any of
    them, or with `owner`. Make it with the link's lock held."""

    def __init__(
        self, link: Link, owner: object, text: str, weights: Sequence[Tensor], key: tuple[int, ...]
    ) -> None:
        self._copies = [_copy_of(link, weight) for weight in weights]
        views = [_view(link, c.span, w) for c, w in zip(self._copies, weights, strict=True)]
        self._op = link.load(self, text, {str(i): _name(link, v) for i, v in enumerate(views)})
        bindings = link.bindings
        self._watches = [
            weakref.ref(each, lambda _: bindings.pop(key, None))
            for each in (owner, *(weight.untyped_storage() for weight in weights))
        ]

    def call(
        self,
        link: Link,
        weights: Sequence[Tensor],
        written: Collection[int],
        tensors: Sequence[Tensor],
        numbers: Sequence[float],
        results: Sequence[Tensor],
    ) -> None:
        with _link.lock:
            for copy, weight in zip(self._copies, weights, strict=True):
                copy.push(weight)
            if written:  # no other call may see those before they are back
                for i in written:
                    self._copies[i].known = False
                self._run(link, tensors, numbers, results)
                for i in written:
                    self._copies[i].pull(weights[i])
                return
        self._run(link, tensors, numbers, results)

    def _run(
        self,
        link: Link,
        tensors: Sequence[Tensor],
        numbers: Sequence[float],
        results: Sequence[Tensor],
    ) -> None:
        session = link.session
        inputs = [_send(link, tensor) for tensor in tensors]
        targets = [_span_of(result) for result in results]
        spans = [
            session.run(session.bind("allocate", {"dtype": name, "shape": array.shape}))
            for name, array in targets
        ]
        outputs = [_view(link, span, like) for span, like in zip(spans, results, strict=True)]
        args = [_name(link, x) for x in inputs], numbers, [_name(link, y) for y in outputs]
        link.ask("call", {"op": self._op, "args": args})
        for span, target in zip(spans, targets, strict=True):
            session.run(session.fetch_into(span, target))


def _send(link: Link, tensor: Tensor) -> Handle:
    if bytes_in(tensor) > 2 * tensor.nbytes:
        tensor = torch.clone(tensor)
    return _view(link, link.session.run(link.session.put(_span_of(tensor), "cpu")), tensor)
