"""Python's values, in the forms that a call or a kernel's reply takes on the wire."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _arrays, _transfer
from ._arrays import Array, Elements
from ._errors import InvalidArgument
from ._keys import DEVICES
from ._steps import Steps
from ._tensor import Tensor
from ._wire import Fields

if TYPE_CHECKING:
    from ._frame import Frame
    from ._session import Session

_PLAIN_TYPES = frozenset({type(None), bool, int, float, str})
_DEEPEST_LIST = 32


class _Shared(NamedTuple):
    value: object  # as it was given
    array: Array  # which keeps its segment attached
    place: Fields


class Parcel:
    """The values of one message. Arrays go inside it while they fit. The rest go ahead of it as
    handles, which last as long as the parcel. A call names shared arrays by their place.

    A kernel's reply, which gives a `device`, copies those too: nothing tells the kernel when the
    daemon has read its reply, so it could never safely write the array again.
    """

    __slots__ = (
        "_device",
        "_large",
        "_room",
        "_session",
        "_shared",
        "_shares",
        "_uploaded",
        "has_arrays",
        "lender",
    )

    def __init__(self, session: Session, device: str | None = None) -> None:
        self._session = session
        self._device = device or "cpu"
        self._shares = device is None
        self._shared: dict[int, list[_Shared]] = {}  # by the id of the value
        self._room = session.piece_bytes
        self._uploaded: list[Tensor] = []
        self._large: list[tuple[Fields, Elements]] = []
        self.has_arrays = False
        self.lender: Frame | None = None  # the frame, if any, that may write one of the tensors

    def add_arguments(
        self, fields: Fields, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Fields:
        try:
            if args:
                fields["args"] = [self.add(value) for value in args]
            if kwargs:
                fields["kwargs"] = {name: self.add(value) for name, value in kwargs.items()}
        except InvalidArgument as error:
            raise InvalidArgument(f"{fields.get('op', 'redispatch')}: {error}") from None
        return fields

    def add(self, value: Any, depth: int = 0) -> Any:
        """Gives the value's form on the wire, which `upload` may have yet to fill in."""
        if isinstance(value, Tensor):
            if value._is_written():
                self.lender = value._frame
            return {"id": value._handle(self._session)}
        if type(value) in _PLAIN_TYPES or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple | range) and depth < _DEEPEST_LIST:
            return [self.add(item, depth + 1) for item in value]
        if _arrays.is_dtype(value):
            return _arrays.dtype_name(value)
        if isinstance(value, np.generic):
            if type(item := value.item()) in _PLAIN_TYPES:
                return item
        elif _arrays.is_array(value):
            return self._add_array(value)
        elif hasattr(value, "__index__"):
            return operator.index(value)
        elif str(value) in DEVICES:  # such as a torch.device
            return str(value)
        raise InvalidArgument(f"cannot send a value of type {type(value).__name__}")

    def _add_array(self, value: Any) -> Fields:
        self.has_arrays = True
        elements = _arrays.elements_of(value)
        if self._shares and (place := self._session.segments.describe(elements)):
            self._shared.setdefault(id(value), []).append(_Shared(value, elements.array, place))
            if not elements.array.flags.writeable:
                place["temporary"] = True  # so that a write which no schema declares is refused
            return place
        if elements.array.nbytes <= self._room:
            self._room -= elements.array.nbytes
            return _transfer.inline(elements, self._device)
        self._large.append(({}, elements))
        return self._large[-1][0]

    def expose(self, value: Any) -> bool:
        """Readies a value that was added for the operator to write. False if that would be lost."""
        if isinstance(value, Tensor) or not _arrays.is_array(value):
            return True
        places = [one.place for one in self._shared.get(id(value), ()) if one.array.flags.writeable]
        for place in places:
            place["share"] = True  # or the daemon would copy it to make the call's result
        return bool(places)

    def upload(self, *, temporary: bool = True) -> Steps[None]:
        """The daemon refuses a write to a `temporary` argument, since that would be lost."""
        for place, elements in self._large:
            if temporary:
                place["temporary"] = True
            self._uploaded.append((yield from self._session.put(elements, self._device)))
            place["id"] = self._uploaded[-1]._id
