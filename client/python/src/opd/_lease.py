"""A registration that can be ended before its id is known.

Ctrl-C or a timeout may come between a request and its reply. The daemon then makes a registration
whose id the caller never sees.
"""

from ._connection import Connection
from ._reply import Reply


def id_in(reply: Reply) -> int:
    number: int = reply.value["registration"] if type(reply.value) is dict else reply.value
    return number


class Lease:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.id: int | None = None
        self.ended = False

    def take(self, reply: Reply) -> None:
        """The request's `on_result`."""
        self.id = id_in(reply)
        if self.ended:
            self.end()

    def end(self) -> None:
        """Doesn't wait. Ids are never reused, so it does no harm if two threads both send one."""
        self.ended = True
        if self.id is not None:
            self._connection.notify("unregister", {"registration": self.id})
