"""A tensor in the daemon, with Python's operators and NumPy's protocols."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from . import _arrays, _indexing, _interop, _printing, _scope
from ._arrays import Array, Elements
from ._errors import InvalidArgument, NotFound
from ._keys import DEVICES
from ._wire import Fields

if TYPE_CHECKING:
    from ._frame import Frame
    from ._session import Session

_Operator = Callable[["Tensor", Any], "Tensor"]

# As methods, these take their list of ints spread out too: x.reshape(2, 3).
_SPREAD = frozenset(
    {
        "expand",
        "flip",
        "new_empty",
        "new_ones",
        "new_zeros",
        "permute",
        "repeat",
        "reshape",
        "resize_",
        "view",
    }
)


def _is_operand(value: object) -> bool:
    return isinstance(value, (Tensor, int, float, list, tuple)) or _arrays.is_array(value)


def _is_device(target: object) -> bool:
    """Any text that is no dtype may be the name that a client has given a backend."""
    if not isinstance(target, str):
        return str(target) in DEVICES
    try:
        _arrays.dtype_name(target)
    except InvalidArgument:
        return True
    return False


def _binary(op: str, *, reflected: bool = False, in_place: bool = False) -> _Operator:
    def method(self: Tensor, other: Any) -> Any:
        if not _is_operand(other):
            return NotImplemented
        session = self._session
        result = session.run(session.call(op, (other, self) if reflected else (self, other), {}))
        return self if in_place else result

    return method


def _arithmetic(name: str, overload: str = ".Tensor") -> tuple[_Operator, _Operator, _Operator]:
    return (
        _binary(f"aten::{name}{overload}"),
        _binary(f"aten::{name}{overload}", reflected=True),
        _binary(f"aten::{name}_{overload}", in_place=True),
    )


class Tensor:
    """A tensor that lives in the daemon until it is collected. Make one with `Client.tensor`.

    Every operator in `aten` is a method too: `x.softmax(-1)`.
    """

    __slots__ = (
        "__weakref__",
        "_device",
        "_dtype",
        "_frame",
        "_id",
        "_level",
        "_recording",
        "_session",
        "_shape",
        "_snapshot",
        "_strides",
    )

    def __init__(self, session: Session, description: Fields, frame: Frame | None = None) -> None:
        self._session = session
        self._frame = frame  # that it is borrowed from
        self._id: int = description["id"]  # 0 once freed
        self._dtype: str = description["dtype"]
        self._device: str = description["device"]
        self._shape: tuple[int, ...] | None = tuple(description["shape"])
        self._strides: list[int] | None = description.get("strides")
        self._snapshot: bytes | None = description.get("data")
        self._level: int | None = description.get("level")  # of the vmap that batched it
        self._recording = _scope.recording.get()  # of the captured function that made it
        if self._recording:
            self._recording.adopt(self)
        if frame is None:
            session.connection.claims.claim(self._id, self)

    def _handle(self, session: Session) -> int:
        if session is not self._session:
            raise InvalidArgument(
                "the tensor belongs to another client, and a handle is good on one connection only"
            )
        if not self._id:
            raise NotFound("the tensor has been freed")
        if self._recording:
            self._recording.check_context()
        if self._frame and self._frame._ended:
            raise NotFound(
                f"the tensor was borrowed by a kernel of {self._frame.op}, which has returned; "
                "to keep an argument, clone() it"
            )
        return self._id

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Tensor:
        session = self._session
        result: Tensor = session.run(session.call(f"aten::{name}", (self, *args), kwargs))
        return result

    def _is_written(self) -> bool:
        """Whether it is an argument that a running kernel may write."""
        return self._frame is not None and self in self._frame._written

    def _read(self) -> Elements:
        return self._session.run(self._session.read(self))

    # What it is

    @property
    def shape(self) -> tuple[int, ...]:
        if self._shape is None:
            return self._session.run(self._session.shape(self))
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return _arrays.numpy_dtype(self._dtype)

    @property
    def device(self) -> str:
        return self._device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self) -> tuple[int, ...]:
        """In elements."""
        if self._strides is None:
            return self._session.run(self._session.describe(self)).stride()
        return tuple(self._strides)

    def is_contiguous(self, memory_format: str = "contiguous_format") -> bool:
        return bool(self._call("sym_is_contiguous", memory_format))

    def storage_offset(self) -> int:
        """In elements."""
        return int(self._call("sym_storage_offset"))

    def __repr__(self) -> str:
        return _printing.show(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    # Its elements

    def numpy(self) -> Array:
        """A copy. In a kernel, changes to the copy of a `Tensor(a!)` argument reach the caller."""
        return self._session.run(self._session.share(self)).typed()

    def tolist(self) -> Any:
        return self._read().numbers().tolist()

    def item(self) -> Any:
        if self.numel() != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not one number")
        return self._read().numbers().item()

    def write(self, data: Any) -> None:
        """Sets the elements from an array of the same shape, without the dispatcher."""
        self._session.run(self._session.write(self, data))

    def free(self) -> None:
        """Lets go of the tensor before it is collected. Its views live on."""
        if active := _scope.recording.get():
            active.note_free(self)
        self._session.connection.claims.free(self._id)
        self._id = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.free()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.shape or "int" not in self._dtype:
            raise TypeError("only an integer tensor with no dimensions is an index")
        return operator.index(self.item())

    def __copy__(self) -> Tensor:
        return self._call("clone")

    def __deepcopy__(self, memo: object) -> Tensor:
        return self._call("clone")

    def __reduce__(self) -> NoReturn:
        raise TypeError("an opd.Tensor is good on one connection only; pickle its numpy()")

    # Other libraries

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return _interop.to_array(self, dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _interop.apply_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return _interop.apply(function, args, kwargs)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        return _interop.to_dlpack(self, copy, options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)  # the CPU

    # Indexing

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).numpy().any())

    def __getitem__(self, index: Any) -> Tensor:
        return _indexing.get(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _indexing.put(self, index, value)

    # Methods

    @property
    def T(self) -> Tensor:
        """A view with the dimensions in reverse."""
        return self._call("permute", range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self._call("transpose.int", -2, -1)

    def split(self, size: int | Sequence[int], dim: int = 0) -> list[Tensor]:
        """Views of one length along `dim`, or of the lengths in a list."""
        op = "split_with_sizes" if isinstance(size, Sequence) else "split.Tensor"
        return list(self._call(op, size, dim))

    def to(self, *targets: Any, dtype: Any = None, device: str | None = None) -> Tensor:
        """A copy with another dtype, device or both; the tensor itself if it has them."""
        for target in targets:
            if _is_device(target):
                device = str(target)
            else:
                dtype = target
        dtype = self._dtype if dtype is None else _arrays.dtype_name(dtype)
        if dtype == self._dtype and device in (None, self._device):
            return self
        copy = self._call("_to_copy", dtype=dtype, device=device)
        # Only the daemon knows which device a backend's name stands for.
        return self if (copy._dtype, copy._device) == (self._dtype, self._device) else copy

    def where(self, condition: Any, other: Any) -> Tensor:
        session = self._session
        result: Tensor = session.run(session.call("aten::where", (condition, self, other), {}))
        return result

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in _SPREAD and args and not isinstance(args[0], list | tuple):
            args = (args,)
        result = self._call(name, *args, **kwargs)
        return self if name.endswith("_") else result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in self._session.methods():
            raise AttributeError(f"no attribute {name!r}, and the daemon has no aten::{name}")
        return functools.partial(self._method, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._session.methods()})

    # Operators

    __add__, __radd__, __iadd__ = _arithmetic("add")
    __sub__, __rsub__, __isub__ = _arithmetic("sub")
    __mul__, __rmul__, __imul__ = _arithmetic("mul")
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic("div")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic("floor_divide", "")
    __mod__, __rmod__, __imod__ = _arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = _arithmetic("pow", "")
    __and__, __rand__, __iand__ = _arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = _arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = _arithmetic("bitwise_xor")
    __matmul__ = _binary("aten::matmul")
    __rmatmul__ = _binary("aten::matmul", reflected=True)
    __eq__ = _binary("aten::eq")  # type: ignore[assignment]
    __ne__ = _binary("aten::ne")  # type: ignore[assignment]
    __lt__ = _binary("aten::lt")
    __le__ = _binary("aten::le")
    __gt__ = _binary("aten::gt")
    __ge__ = _binary("aten::ge")
    __hash__ = object.__hash__

    def __neg__(self) -> Tensor:
        return self._call("neg")

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return self._call("abs")

    def __invert__(self) -> Tensor:
        return self._call("bitwise_not")
