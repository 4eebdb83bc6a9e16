"""Call the operators of an opd daemon, and host kernels of your own."""

from ._capture import Captured, capture
from ._client import AsyncClient, Client, connect, start
from ._errors import (
    Aborted,
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unimplemented,
    Unknown,
)
from ._export import export
from ._frame import Frame, current_frame
from ._host import Registration
from ._keys import KeySet
from ._mode import Mode, handles
from ._program import Program
from ._tensor import Tensor
from ._vmap import vmap
from ._watch import Watch

__version__ = "0.1.0"

__all__ = [
    "Aborted",
    "AlreadyExists",
    "AsyncClient",
    "Cancelled",
    "Captured",
    "Client",
    "DataLoss",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Frame",
    "Internal",
    "InvalidArgument",
    "KeySet",
    "Mode",
    "NotFound",
    "OutOfRange",
    "PermissionDenied",
    "Program",
    "Registration",
    "ResourceExhausted",
    "Tensor",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Unknown",
    "Watch",
    "capture",
    "connect",
    "current_frame",
    "export",
    "handles",
    "start",
    "vmap",
]

# So that tracebacks and pickles say opd.NotFound.
for _error in Error, *Error.__subclasses__():
    _error.__module__ = __name__
