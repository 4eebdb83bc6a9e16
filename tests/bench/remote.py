"""One call on handles, repeated through libopd as a C program would make it."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from conformance.pytorch import Operator
from harness import Daemon
from harness.torch_wire import name_of, storage_of

NONE, BOOL, INT, FLOAT, STRING, _, LIST, TENSOR = range(8)  # opd_value_kind


class Payload(ctypes.Union):
    _fields_: ClassVar = [("integer", c_int64), ("real", c_double), ("at", c_void_p)]


class Value(ctypes.Structure):
    _fields_: ClassVar = [("kind", c_int), ("payload", Payload), ("len", c_size_t)]


class Kwarg(ctypes.Structure):
    _fields_: ClassVar = [("name", c_char_p), ("value", Value)]


class Repeat(ctypes.Structure):
    _fields_: ClassVar = [
        ("client", c_void_p),
        ("op", c_char_p),
        ("args", POINTER(Value)),
        ("nargs", c_size_t),
        ("kwargs", POINTER(Kwarg)),
        ("nkwargs", c_size_t),
        ("nresults", c_size_t),
        ("results", Value * 8),
    ]


def check(failure: bytes | None) -> None:
    if failure:
        raise RuntimeError(failure.decode())


class RepeatedCall:
    """Puts the tensors in the daemon, with their strides, until the end of the `with`.

    Each repeat releases the last results and keeps the new ones there.
    """

    def __init__(
        self,
        build: Path,
        daemon: Daemon,
        operator: Operator,
        arguments: dict[str, Any],
        device: str = "cpu",
    ) -> None:
        self._device = device
        self._library = ctypes.CDLL(str(build.resolve() / "libbench_repeat.so"))
        for name in "open", "put", "read", "call", "calls":
            getattr(self._library, f"repeat_{name}").restype = c_char_p
        self._repeat = Repeat()
        self._pointer = byref(self._repeat)
        self._borrowed: list[object] = []  # what the values point to
        self._handles: dict[int, Value] = {}
        check(self._library.repeat_open(self._pointer, bytes(daemon.socket)))
        self._set(operator, arguments)

    def _set(self, operator: Operator, arguments: dict[str, Any]) -> None:
        args, keywords = operator.split({name: self._value(v) for name, v in arguments.items()})
        kwargs = [Kwarg(name.encode(), value) for name, value in keywords.items()]
        self._repeat.op = operator.overload.encode()
        self._repeat.nresults = len(operator.schema.returns)
        self._repeat.args, self._repeat.nargs = (Value * len(args))(*args), len(args)
        self._repeat.kwargs, self._repeat.nkwargs = (Kwarg * len(kwargs))(*kwargs), len(kwargs)

    def _pointing(self, kind: int, array: Any, length: int) -> Value:
        self._borrowed.append(array)
        return Value(kind, Payload(at=ctypes.addressof(array)), length)

    def _value(self, value: Any) -> Value:
        match value:
            case Value():
                return value
            case None:
                return Value(NONE)
            case bool() | int():
                return Value(BOOL if isinstance(value, bool) else INT, Payload(integer=value))
            case float():
                return Value(FLOAT, Payload(real=value))
            case list() | tuple():
                items = (Value * len(value))(*map(self._value, value))
                return self._pointing(LIST, items, len(value))
            case torch.Tensor():
                if id(value) not in self._handles:
                    self._handles[id(value)] = self._put(value)
                return self._handles[id(value)]
        text = name_of(value).encode()
        return self._pointing(STRING, ctypes.create_string_buffer(text), len(text))

    def _put(self, tensor: torch.Tensor) -> Value:
        flat, handle = storage_of(tensor), c_void_p()
        elements = name_of(flat.dtype).encode(), c_int64(flat.numel()), c_void_p(flat.data_ptr())
        check(self._library.repeat_put(self._pointer, *elements, byref(handle)))
        value = Value(TENSOR, Payload(at=handle))
        if self._device != "cpu":
            value = self._replace(value, "_to_copy", device=self._device)
        geometry = {"stride": tensor.stride(), "storage_offset": tensor.storage_offset()}
        return self._replace(value, "as_strided", size=tensor.shape, **geometry)

    def _replace(self, tensor: Value, op: str, **arguments: Any) -> Value:
        """Releases `tensor`, and gives what the operator made of it."""
        self._set(Operator(op), {"self": tensor, **arguments})
        self.blocking()
        result = Value.from_buffer_copy(self._repeat.results[0])
        self._repeat.results[0] = Value(NONE)
        self._library.opd_tensor_release(c_void_p(tensor.payload.at))
        return result

    def blocking(self) -> None:
        check(self._library.repeat_call(self._pointer))

    def many(self, count: int) -> None:
        """Blocking calls with no Python between them."""
        check(self._library.repeat_calls(self._pointer, count))

    def result(self, like: torch.Tensor) -> torch.Tensor:
        """The first of the latest repeat, which must have as many elements of a dtype."""
        got = torch.empty(like.shape, dtype=like.dtype)
        elements = name_of(got.dtype).encode(), c_size_t(got.numel()), c_void_p(got.data_ptr())
        check(self._library.repeat_read(c_void_p(self._repeat.results[0].payload.at), *elements))
        return got

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._library.opd_disconnect(c_void_p(self._repeat.client))
