"""What a connection is made of: packed messages and file descriptors."""

import array
import select
import socket
from typing import Any

import msgpack

from ._errors import InvalidArgument

Fields = dict[str, Any]

REQUEST, RESPONSE, NOTIFICATION = range(3)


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
