"""What a connection is made of: its socket, packed messages and file descriptors."""

import array
import select
import socket
from typing import Any

import msgpack

from ._errors import InvalidArgument, Unavailable

Fields = dict[str, Any]

REQUEST, RESPONSE, NOTIFICATION = range(3)
_SEND_BYTES = 1 << 20  # room for the writes that a transfer has in flight


class Descriptor:
    """Owns a file descriptor, which must stay open until it has been sent."""

    def __init__(self, number: int) -> None:
        # This type closes any descriptor from C, and with no warning. A finalizer in Python would
        # swallow a KeyboardInterrupt.
        self._owner = select.epoll.fromfd(number)
        self.number = number
        self.rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [number]))


def pack(message: object) -> bytes:
    try:
        data: bytes = msgpack.packb(message)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"a value cannot be sent: {error}") from None
    return data


def dial(path: str) -> socket.socket:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.connect(path)
    except OSError as error:
        connected.close()
        raise Unavailable(
            f"no daemon at {path} ({error.strerror or error}); "
            "run `opd` to start one, or use opd.start() for a private one"
        ) from None
    connected.setblocking(False)
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BYTES)
    return connected
