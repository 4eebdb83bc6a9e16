"""Runs a case in a daemon. Nothing else here knows the wire."""

from typing import Any, Self

import torch

from harness import Peer, RpcError
from harness.torch_wire import bytes_of, from_wire, name_of, to_wire

from .cases import map_leaves, spliced
from .pytorch import Case, tensors_in

Description = dict[str, Any]
"""The id, dtype, shape, device, strides and offset of a tensor in the daemon."""


def operators(peer: Peer) -> list[str]:
    return sorted(name for name in peer.ask("ops") if name.startswith("aten::"))


def schema(peer: Peer, name: str) -> str:
    return str(peer.ask("schema", op=name))


def live_handles(peer: Peer) -> int:
    return int(peer.ask("stats")["handles"])


class Call:
    """A case that has run on handles. They last until the end of the `with`."""

    def __init__(self, peer: Peer, case: Case, device: str, **fields: Any) -> None:
        self._peer = peer
        self._device = device
        self._ids: dict[torch.Tensor, int] = {}
        for tensor in tensors_in(case.arguments):
            self._ids.setdefault(tensor, len(self._ids) + 1)
        for tensor, handle in self._ids.items():
            peer.ask("put", id=handle, tensor=to_wire(tensor, device))
        arguments = map_leaves(self._encode, case.arguments)
        if any(parameter.name == "device" for parameter in case.operator.schema.arguments):
            arguments["device"] = device if device == "meta" else arguments.get("device")
        args, kwargs = case.operator.split(arguments)
        self.results: list[Any] = []
        self.error: RpcError | None = None
        try:
            self.results = peer.call(
                case.operator.overload, *args, kwargs=kwargs, keep=True, **fields
            )
        except RpcError as error:
            self.error = error

    def _encode(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.handle(value)
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return name_of(value)
        return value

    def handle(self, argument: torch.Tensor) -> Description:
        return {"id": self._ids[argument]}

    def flat_results(self) -> list[Any]:
        """Descriptions and numbers, with lists spliced in."""
        return spliced(self.results)

    def read(self, description: Description) -> torch.Tensor:
        return from_wire(self._peer.ask("get", id=description["id"]))

    def write(self, description: Description, values: torch.Tensor) -> None:
        self._peer.ask("write", id=description["id"], data=bytes_of(values))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        kept = [result["id"] for result in self.flat_results() if isinstance(result, dict)]
        self._peer.notify("free", ids=[*self._ids.values(), *kept])
