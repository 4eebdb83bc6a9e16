"""An exception class for each of the protocol's codes."""

import re
from typing import ClassVar


class Error(Exception):
    """Any failure of a request. One that leaves a kernel reaches the caller with its code."""

    code: ClassVar[int] = 2

    @property
    def name(self) -> str:
        """The name of the code, such as "NotFound"."""
        return _BY_CODE.get(self.code, Unknown).__name__


class Cancelled(Error):
    """The request was cancelled."""

    code = 1


class Unknown(Error):
    """A kernel failed. The message has its traceback."""

    code = 2


class InvalidArgument(Error):
    """A value, schema, shape or dtype is wrong."""

    code = 3


class DeadlineExceeded(Error):
    """A timeout ran out."""

    code = 4


class NotFound(Error):
    """No such operator, key, tensor or registration."""

    code = 5


class AlreadyExists(Error):
    """The name has another schema."""

    code = 6


class PermissionDenied(Error):
    """`override` or a right is missing, the tensor is read-only, or one end refuses the other."""

    code = 7


class ResourceExhausted(Error):
    """A limit was reached. The message names it."""

    code = 8


class FailedPrecondition(Error):
    """This process cannot use the client or the daemon as things stand."""

    code = 9


class Aborted(Error):
    """For kernels to raise."""

    code = 10


class OutOfRange(Error):
    """For kernels to raise."""

    code = 11


class Unimplemented(Error):
    """No kernel at the selected key."""

    code = 12


class Internal(Error):
    """A kernel's results don't fit the schema."""

    code = 13


class Unavailable(Error):
    """The daemon or the kernel's client is gone, or this client is closed."""

    code = 14


class DataLoss(Error):
    """For kernels to raise."""

    code = 15


class Unauthenticated(Error):
    """The token for TCP is missing or wrong."""

    code = 16


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_wire(code: int, message: str) -> Error:
    # The package itself refuses tensors that were freed, so only this cause is left.
    if code == NotFound.code and re.search(r"unknown handle \d+$", message):
        message += ": a view of a kernel's argument ends when the kernel returns; clone() it"
    return _BY_CODE.get(code, Unknown)(message)
