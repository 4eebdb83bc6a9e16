"""Between PyTorch's values and those on the wire, for the tools that compare opd with it."""

from typing import Any

import torch


def name_of(value: torch.dtype | torch.layout | torch.memory_format | torch.device) -> str:
    return str(value).removeprefix("torch.")


def bytes_of(tensor: torch.Tensor) -> bytes:
    """The elements in row-major order."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).view(-1)
    return bytes(flat.view(torch.uint8).numpy().data)


def storage_of(tensor: torch.Tensor) -> torch.Tensor:
    """All the elements of its storage, as a view."""
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)


def to_wire(tensor: torch.Tensor, device: str = "cpu") -> dict[str, Any]:
    """An inline tensor with the same strides and offset."""
    geometry = {
        "dtype": name_of(tensor.dtype),
        "device": device,
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "offset": tensor.storage_offset(),
    }
    return geometry if device == "meta" else geometry | {"data": bytes_of(storage_of(tensor))}


def from_wire(inline: dict[str, Any]) -> torch.Tensor:
    """A contiguous inline tensor, as the daemon sends it."""
    dtype = getattr(torch, inline["dtype"])
    if not inline["data"]:
        return torch.empty(inline["shape"], dtype=dtype)
    return torch.frombuffer(bytearray(inline["data"]), dtype=dtype).view(inline["shape"])
