"""Calls and tensors on one connection: turns Python's values into the protocol's, and back.

A Client, its tensors and its registrations each keep the session alive. When the last of them is
gone, the connection closes.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _arrays, _ops, _schema, _scope, _transfer
from ._arrays import STORED, Array, Elements
from ._connection import Connection
from ._errors import FailedPrecondition, InvalidArgument
from ._parcel import Parcel
from ._segments import Segments
from ._steps import Steps, T, run
from ._tensor import Tensor
from ._wire import Fields

if TYPE_CHECKING:
    from ._frame import Frame

PROTOCOL = 1

_Written = tuple[int | None, str]  # an argument's position, unless it is keyword-only, and its name


class Session:
    def __init__(self, connection: Connection, info: Any) -> None:
        theirs = info.get("protocol") if isinstance(info, dict) else None
        if theirs != PROTOCOL:
            raise FailedPrecondition(
                f"the daemon at {connection.path} speaks protocol version {theirs}, "
                f"and this package speaks version {PROTOCOL}"
            )
        self.connection = connection
        self.limits: dict[str, int] = info["limits"]
        self.piece_bytes = max(8, min(_transfer.PIECE_BYTES, self.limits["max_message"] // 2))
        self.segments = Segments(connection)
        self._transfers = _transfer.Transfers(connection, self.segments, self.piece_bytes)
        self._methods: frozenset[str] = frozenset()
        self._written: dict[str, list[_Written]] = {}

    def run(self, steps: Steps[T]) -> T:
        return run(self.connection, steps)

    def ask(self, method: str, **fields: Any) -> Steps[Any]:
        return _scope.ask(self.connection, method, fields)

    def methods(self) -> frozenset[str]:
        """The names in `aten`, which never change."""
        if not self._methods:
            names = (name.partition(".")[0] for name in self.run(self.ask("ops")))
            self._methods = frozenset(name[6:] for name in names if name.startswith("aten::"))
        return self._methods

    # Calls

    def call(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[Any]:
        scope = _scope.current(self.connection)
        fields: Fields = {"op": _ops.untied(op, args, kwargs)}
        if scope is not _scope.PLAIN:
            scope.add_layers(fields)
        return self.dispatch(scope, "call", fields, args, kwargs)

    def explain(self, op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Steps[Any]:
        parcel = Parcel(self)
        fields = parcel.add_arguments({"op": _ops.untied(op, args, kwargs)}, args, kwargs)
        yield from parcel.upload()
        return (
            yield from self.ask("explain", **_scope.current(self.connection).add_layers(fields))
        )

    def dispatch(
        self,
        scope: _scope.Scope,
        method: str,
        fields: Fields,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Steps[Any]:
        """Sends a `call` or a `redispatch`. Gives None, the one result or a tuple."""
        if active := _scope.recording.get():
            yield from active.before_call(fields.get("op", ""), args, kwargs)
        parcel = Parcel(self)
        fields["keep"] = True
        parcel.add_arguments(fields, args, kwargs)
        if parcel.has_arrays:
            op = scope.frame.op if scope.frame and "op" not in fields else fields["op"]
            yield from self._prepare_writes(op, parcel, args, kwargs)
            yield from parcel.upload()
        frame = scope.frame or parcel.lender  # a kernel's own threads have no frame in scope
        if frame:
            yield from frame._push()
        reply = scope.send(self.connection, method, fields, self.connection.claims.claim_results)
        for value in kwargs.values():
            _forget_shapes(value)
        if "resize_" in fields.get("op", scope.frame.op if scope.frame else ""):
            _forget_shapes(args)
        yield reply
        if frame:
            yield from frame._pull()
        results = self.decode(reply.result())
        return results[0] if len(results) == 1 else tuple(results) or None

    def _prepare_writes(
        self, op: str, parcel: Parcel, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Steps[None]:
        """An array that is not shared is copied, so an operator would write only the copy."""
        for place, name in (yield from self.written_arguments(op)):
            value = args[place] if place is not None and place < len(args) else kwargs.get(name)
            items = value if isinstance(value, list | tuple) else [value]
            if not all(map(parcel.expose, items)):
                raise InvalidArgument(
                    f"{op}: argument '{name}': the operator writes it, so it must be a Tensor "
                    "or a writable shared array with no negative stride; "
                    "any other array would be left unchanged"
                )

    def written_arguments(self, op: str) -> Steps[list[_Written]]:
        """Those of every overload that `op` may mean."""
        if op in self._written:
            return self._written[op]
        full = op if "::" in op else f"aten::{op}"
        written: list[_Written] = []
        has_overloads = not full.startswith("program::")
        for name in (yield from self.ask("ops")) if has_overloads else [full.partition(".")[0]]:
            if full in (name, f"{name}.default", name.partition(".")[0]):
                signature = _schema.parse((yield from self.ask("schema", op=name)))
                written += [
                    (None if argument.keyword_only else i, argument.name)
                    for i, argument in enumerate(signature.arguments)
                    if argument.written
                ]
        if full.startswith("aten::"):  # any other may be defined anew
            self._written[op] = written
        return written

    def decode(self, values: list[Any], frame: Frame | None = None) -> list[Any]:
        return [
            Tensor(self, value, frame)
            if type(value) is dict
            else self.decode(value, frame)
            if type(value) is list
            else value
            for value in values
        ]

    # Tensors

    def bind(self, method: str, fields: Fields) -> Steps[Tensor]:
        """Sends a request that makes a handle."""
        connection = self.connection
        fields["id"] = connection.claims.new_handle_id()
        reply = _scope.current(connection).send(
            connection, method, fields, connection.claims.claim_results
        )
        yield reply
        return Tensor(self, reply.result())

    def tensor(
        self, data: Any, dtype: Any, device: str | None, share: bool = False
    ) -> Steps[Tensor]:
        if share:
            return self.alias(data, dtype, device)
        if not isinstance(data, Tensor):
            return self.put(_arrays.elements_of(data, dtype), device or "cpu")
        options = {"dtype": dtype and _arrays.dtype_name(dtype), "device": device}
        return self.call("aten::_to_copy", [data], options)

    def alias(self, data: Any, dtype: Any, device: str | None) -> Steps[Tensor]:
        """A tensor on a shared array's own memory."""
        elements = _arrays.elements_of(data, dtype)
        place = self.segments.describe(elements)
        if not place or not elements.array.flags.writeable or device not in (None, "cpu"):
            raise InvalidArgument(
                "tensor: share=True needs a writable array from this client's shared_array(), "
                "with no negative stride and no change of dtype or device"
            )
        return (yield from self.bind("put", {"tensor": place, "share": True}))

    def shared_array(self, shape: int | Iterable[int], dtype: Any) -> Steps[Array]:
        name = _arrays.dtype_name(dtype)
        typed = _arrays.numpy_dtype(name)
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        return (yield from self.segments.new_array(name, sizes)).view(typed)

    def put(self, elements: Elements, device: str) -> Steps[Tensor]:
        dtype, array = elements
        if array.nbytes <= self.piece_bytes or device == "meta":
            return (yield from self.bind("put", {"tensor": _transfer.inline(elements, device)}))
        fields = {"dtype": dtype, "shape": array.shape, "device": device}
        tensor = yield from self.bind("allocate", fields)
        yield from self.send_elements(tensor, elements)
        return tensor

    def send_elements(self, tensor: Tensor, elements: Elements) -> Steps[None]:
        return self._transfers.write(tensor._handle(self), elements)

    def fetch_into(self, tensor: Tensor, into: Elements) -> Steps[None]:
        return self._transfers.read(tensor._handle(self), into)

    def fetch_elements(self, tensor: Tensor) -> Steps[Elements]:
        handle = tensor._handle(self)
        if tensor._level:
            raise InvalidArgument(
                "a tensor that vmap has batched has no data of its own; "
                "compute with operators, and read what vmap returns"
            )
        if tensor.device == "meta":
            raise InvalidArgument("a meta tensor has no data")
        shape = yield from self.shape(tensor)
        array = np.empty(shape, STORED[tensor._dtype])
        if tensor._snapshot is None:
            yield from self._transfers.read(handle, Elements(tensor._dtype, array))
        else:
            array.reshape(-1)[:] = np.frombuffer(tensor._snapshot, array.dtype)
        return Elements(tensor._dtype, array)

    def read(self, tensor: Tensor) -> Steps[Elements]:
        if frame := tensor._frame or _scope.current(self.connection).frame:
            yield from frame._push()
        return (yield from self.fetch_elements(tensor))

    def share(self, tensor: Tensor) -> Steps[Elements]:
        """As `read`, but for an argument that a kernel writes it gives the frame's own array."""
        return tensor._frame._share(tensor) if tensor._frame else self.read(tensor)

    def write(self, tensor: Tensor, data: Any) -> Steps[None]:
        elements = _arrays.elements_of(data, tensor._dtype)
        shape = yield from self.shape(tensor)
        if elements.array.shape != shape:
            raise InvalidArgument(f"write: expected shape {shape}, got {elements.array.shape}")
        if self.segments.holding(elements.array) and not self._transfers.place_of(elements):
            # The tensor may be the same memory, where one range would overwrite the next.
            elements = Elements(elements.dtype, elements.array.copy())
        frame = tensor._frame or _scope.current(self.connection).frame
        if frame:
            yield from frame._push()
        yield from self.send_elements(tensor, elements)
        if frame:
            yield from frame._pull()

    def describe(self, tensor: Tensor) -> Steps[Tensor]:
        """A second name for the tensor, whose shape and strides are known."""
        return self.bind("put", {"tensor": {"id": tensor._handle(self)}})

    def shape(self, tensor: Tensor) -> Steps[tuple[int, ...]]:
        if tensor._shape is None:
            tensor._shape = (yield from self.describe(tensor)).shape
        return tensor._shape


def _forget_shapes(value: object) -> None:
    """For what may be resized: a keyword argument, which may be an `out`, or that of resize_."""
    if isinstance(value, Tensor):
        value._shape = value._strides = None
    elif isinstance(value, list | tuple):
        for item in value:
            _forget_shapes(item)
