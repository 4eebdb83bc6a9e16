"""Arrays in this process: their dtypes, and how they come from and go to other libraries."""

import contextlib
import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import FailedPrecondition, InvalidArgument

Array = NDArray[Any]

_NATIVE = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_NAMES = {np.dtype(name): name for name in _NATIVE}

STORED = {name: np.dtype(dtype.newbyteorder("<").str) for dtype, name in _NAMES.items()}
"""How each dtype's elements lie on the wire. NumPy has no bfloat16, so that is held as its bits."""
STORED["bfloat16"] = np.dtype("<u2")


class Elements(NamedTuple):
    """`array` has the dtype STORED[dtype], in either byte order, and any strides."""

    dtype: str
    array: Array

    def typed(self) -> Array:
        return self.array.view(numpy_dtype(self.dtype))

    def numbers(self) -> Array:
        """The values, in a dtype that plain NumPy has."""
        if self.dtype != "bfloat16":
            return self.array
        return np.asarray(self.array.astype(np.uint32) << np.uint32(16)).view(np.float32)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return STORED[name]
    try:
        import ml_dtypes
    except ImportError:
        raise FailedPrecondition(
            "NumPy needs ml_dtypes for bfloat16: install that, or convert with .to('float32')"
        ) from None
    bfloat16: type[np.generic] = ml_dtypes.bfloat16
    return np.dtype(bfloat16)


def is_dtype(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic | int | float)
    return isinstance(value, np.dtype) or type(value).__name__ == "dtype"


def dtype_name(dtype: Any) -> str:
    """Takes a name, or a dtype of NumPy's or PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    if name not in STORED:
        with contextlib.suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in STORED:
        raise InvalidArgument(f"opd has no dtype {name}; convert to one of {', '.join(STORED)}")
    return name


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def elements_of(data: Any, dtype: Any = None) -> Elements:
    """Shares `data`'s memory if it can. Python's floats become float32, as in torch.tensor."""
    wanted = None if dtype is None else dtype_name(dtype)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        elements = _from_dlpack(data)
        if wanted in (None, elements.dtype):
            return elements
        data = elements.numbers()
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        raise InvalidArgument("a tensor cannot have masked elements; pass the array's filled()")
    try:
        array = np.asarray(data, numpy_dtype(wanted) if wanted else None)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"cannot make a tensor of this {_kind(data)}: {error}") from None
    if not wanted and array.dtype == np.float64 and _is_plain(data):
        array = array.astype(np.float32)
    name = _NAMES.get(array.dtype) or dtype_name(array.dtype)
    if name == "bfloat16":
        array = array.view(np.dtype(np.uint16).newbyteorder(array.dtype.byteorder))
    return Elements(name, array)


def _kind(value: object) -> str:
    return type(value).__name__


def _is_plain(data: object) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return type(data) in (bool, int, float, list, tuple)


# DLPack. NumPy refuses bfloat16, so such a capsule passes through it relabelled as uint16.

_UINT, _BFLOAT = 1, 4
_TYPE_CODE_OFFSET = 20  # in a DLTensor, after `data`, `device` and `ndim`
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, b"dltensor") + _TYPE_CODE_OFFSET)


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self._source = source
        self.is_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        if "bfloat16" not in str(getattr(self._source, "dtype", "bfloat16")):
            return self._source.__dlpack__(**options)
        capsule = self._source.__dlpack__()
        code = _type_code(capsule)
        self.is_bfloat16 = code.value == _BFLOAT
        if self.is_bfloat16:
            code.value = _UINT
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()


def _from_dlpack(data: Any) -> Elements:
    if hasattr(type(data), "resolve_neg"):  # PyTorch's, whose export ignores a pending negation
        data = data.detach().resolve_neg()
    source = _Relabelled(data)
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"cannot read this {_kind(data)} through DLPack: {error}") from None
    return Elements("bfloat16" if source.is_bfloat16 else dtype_name(array.dtype), array)


def to_dlpack(elements: Elements, options: dict[str, Any]) -> Any:
    if elements.dtype != "bfloat16":
        return elements.array.__dlpack__(**options)
    capsule = elements.array.__dlpack__()
    _type_code(capsule).value = _BFLOAT
    return capsule
