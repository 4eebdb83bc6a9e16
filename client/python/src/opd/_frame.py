"""One run of a kernel.

Note [Mirrors]: a kernel may write an argument through NumPy, through operators, or both. So the
array that it gets for a written argument is a mirror. Changes to it are pushed to the daemon before
each nested request that could see them and before the reply, and it is pulled again after each
that could change it. The kernel's other threads may write the mirror meanwhile, so a pull takes
only what has changed in the daemon.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _scope
from ._arrays import Array, Elements
from ._errors import FailedPrecondition, NotFound
from ._keys import KeySet
from ._schema import Signature
from ._session import Session
from ._steps import Steps, run_async
from ._tensor import Tensor
from ._wire import Fields


class _Mirror(NamedTuple):
    elements: Elements
    agreed: Array  # the bytes that the daemon has


class Frame:
    """A call that has reached a kernel. Its tensors are borrowed until the kernel returns."""

    op: str
    """The operator's full name, such as "aten::add.Tensor"."""
    key: str
    """The runtime key that was selected."""
    args: tuple[Any, ...]
    """The positional arguments, with defaults filled in."""
    kwargs: dict[str, Any]
    """The keyword-only arguments, likewise."""

    def __init__(self, session: Session, invoke: Fields, signature: Signature) -> None:
        self.op, self.key = invoke["op"], invoke["key"]
        self._keys: list[str] = invoke["keys"]
        self._id: int = invoke["frame"]
        self._session = session
        self._ended = False
        pairs = list(zip(signature.arguments, session.decode(invoke["args"], self), strict=True))
        self.args = tuple(value for argument, value in pairs if not argument.keyword_only)
        self.kwargs = {argument.name: value for argument, value in pairs if argument.keyword_only}
        self._by_name = {argument.name: value for argument, value in pairs}
        self._written = set(_tensors(value for argument, value in pairs if argument.written))
        self._written.update(_tensors(pairs[i][1] for i in invoke.get("also_written", ())))
        self._mirrors: dict[Tensor, _Mirror] = {}
        self._mirroring = threading.RLock()  # the tasks of one event loop must not block each other

    @property
    def keys(self) -> KeySet:
        """The call's key set, less its fallthroughs."""
        keys = KeySet(self._keys)
        if not keys._own:
            return keys
        return keys._ranked(self._session.run(self._session.ask("table", op=self.op)))

    def redispatch(self, /, *args: Any, keys: Iterable[str] | None = None, **kwargs: Any) -> Any:
        """Calls the same operator below this key, or at exactly `keys`.

        `args`, if given, replace the frame's positional arguments, and `kwargs` those they name.
        """
        return self._session.run(self._redispatch(args, kwargs, keys))

    async def redispatch_async(
        self, /, *args: Any, keys: Iterable[str] | None = None, **kwargs: Any
    ) -> Any:
        """`redispatch` for a kernel that is a coroutine function."""
        return await run_async(self._session.connection, self._redispatch(args, kwargs, keys))

    def __repr__(self) -> str:
        return f"<opd.Frame of {self.op} at {self.key}>"

    def _redispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], keys: Iterable[str] | None
    ) -> Steps[Any]:
        if self._ended:
            raise NotFound(f"cannot redispatch {self.op}: its kernel has returned")
        if args or kwargs:
            kwargs = (self.kwargs if args else self._by_name) | kwargs
        fields = {} if keys is None else {"keys": list(KeySet(keys))}
        scope = _scope.Scope(self, timeout=_scope.current(self._session.connection).timeout)
        return self._session.dispatch(scope, "redispatch", fields, args, kwargs)

    def _end(self) -> None:
        """Also breaks the cycles between the frame and its tensors."""
        self._ended = True
        self._drop_snapshots()
        self.args, self.kwargs, self._by_name = (), {}, {}
        self._written, self._mirrors = set(), {}

    def _drop_snapshots(self) -> None:
        for tensor in _tensors(self._by_name.values()):
            tensor._snapshot = None

    # See Note [Mirrors].

    def _share(self, tensor: Tensor) -> Steps[Elements]:
        if tensor not in self._written:
            return (yield from self._session.read(tensor))
        with self._mirroring:
            if tensor not in self._mirrors:
                elements = yield from self._session.read(tensor)
                self._mirrors.setdefault(tensor, _Mirror(elements, _bytes_of(elements).copy()))
        return self._mirrors[tensor].elements

    def _push(self) -> Steps[None]:
        with self._mirroring:
            for tensor, (elements, agreed) in list(self._mirrors.items()):
                if not np.array_equal(_bytes_of(elements), agreed):
                    self._drop_snapshots()
                    agreed[:] = _bytes_of(elements)
                    sent = Elements(elements.dtype, agreed.view(elements.array.dtype))
                    yield from self._session.send_elements(tensor, sent)

    def _pull(self) -> Steps[None]:
        if self._written:
            self._drop_snapshots()
        with self._mirroring:
            for tensor, (elements, agreed) in list(self._mirrors.items()):
                before = agreed.copy()
                fresh = _bytes_of((yield from self._session.fetch_elements(tensor)))
                changed = fresh != before
                for ours in agreed, _bytes_of(elements):
                    np.copyto(ours, fresh, where=changed)


def _bytes_of(elements: Elements) -> Array:
    return elements.array.reshape(-1).view(np.uint8)


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list):
            yield from _tensors(value)


def current_frame() -> Frame:
    """The frame of the kernel that is running."""
    for frame in _scope.frames():
        return frame
    raise FailedPrecondition("current_frame() was called outside a kernel")
