"""The ids of one connection's handles and segments, and who owns each.

Note [Owners]: a handle is freed once its owner is collected. That is the Reply which brought it,
until a Tensor takes it over. Collection only appends to a list, from C, so it needs no lock and
cannot be interrupted. The list goes out with the next message, or on the background thread's tick.
A segment is detached in the same way, and a captured program removed. Each takes an id from the
same series.
"""

import itertools
import weakref

from ._reply import Reply
from ._wire import NOTIFICATION, pack

_IDS_PER_FREE = 256
_LAST_HANDLE_ID = 2**31 - 1
_REMOVALS = -(2**62)  # a stream where no request holds them up


class _Claim(weakref.ref[object]):
    __slots__ = ("id", "is_segment", "registration")
    id: int
    is_segment: bool
    registration: int


class Claims:
    def __init__(self) -> None:
        self._handle_ids = itertools.count()
        self._claims: dict[int, _Claim] = {}
        self._dropped: list[_Claim] = []

    def new_handle_id(self) -> int:
        while (handle := next(self._handle_ids) % _LAST_HANDLE_ID + 1) in self._claims:
            pass
        return handle

    def _new_claim(self, handle: int, owner: object, is_segment: bool = False) -> _Claim:
        claim = _Claim(owner, self._dropped.append)
        claim.id, claim.is_segment, claim.registration = handle, is_segment, 0
        return claim

    def claim(self, handle: int, owner: object) -> None:
        self._claims[handle] = self._new_claim(handle, owner)

    def claim_segment(self, owner: object) -> int:
        number = self.new_handle_id()
        self._claims[number] = self._new_claim(number, owner, is_segment=True)
        return number

    def claim_registration(self, registration: int, owner: object) -> None:
        claim = self._new_claim(self.new_handle_id(), owner)
        claim.registration = registration
        self._claims[claim.id] = claim

    def owner(self, handle: int) -> object:
        """None if it has none."""
        claim = self._claims.get(handle)
        return None if claim is None else claim()

    def claim_results(self, reply: Reply) -> None:
        values = [reply.value]
        for value in values:
            if type(value) is dict:  # on a second run, a Tensor may have taken it over
                self._claims.setdefault(value["id"], self._new_claim(value["id"], reply))
            elif type(value) is list:
                values += value

    def free(self, handle: int) -> None:
        if (claim := self._claims.get(handle)) is not None:
            self._dropped.append(claim)

    def queue_frees(self, unsent: bytearray) -> None:
        """With the connection's lock held; see Note [Interrupts]."""
        while claims := self._dropped[:_IDS_PER_FREE]:
            ids, count = [claim.id for claim in claims], len(claims)
            unsent += pack((NOTIFICATION, "free", ({"ids": ids},)))
            for claim in claims:
                if claim.is_segment:
                    unsent += pack((NOTIFICATION, "detach", ({"id": claim.id},)))
                elif claim.registration:
                    fields = {"registration": claim.registration, "stream": _REMOVALS}
                    unsent += pack((NOTIFICATION, "unregister", (fields,)))
            for handle in ids:
                self._claims.pop(handle, None)
            if self._dropped and self._dropped[0] is claims[0]:
                del self._dropped[:count]
