"""What the checks of exported models share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import opd

from ..cases import MismatchError


class Of(torch.nn.Module):  # type: ignore[misc]
    """A model made of a function, whose first argument has the parts and buffers."""

    def __init__(self, function: Callable[..., Any], **parts: Any) -> None:
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, torch.nn.Buffer(part) if type(part) is torch.Tensor else part)
        self.forward = function.__get__(self)
        self.eval()


def exported(
    client: opd.Client, folder: Path, model: Any, *args: Any, **options: Any
) -> opd.Program:
    opd.export(model, args, folder / "model.safetensors", client=client, **options)
    return client.load(folder / "model.safetensors")


def as_torch(result: Any) -> Any:
    return torch.from_dlpack(result) if isinstance(result, opd.Tensor) else result


def agree(program: opd.Program, model: Any, *args: Any, tolerance: float = 1e-5) -> None:
    got = [as_torch(each) for each in tree_leaves(program(*tree_leaves(args)))]
    with torch.no_grad():
        want = tree_leaves(model(*args))
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


@contextlib.contextmanager
def refused(kind: type[Exception], *phrases: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if not all(phrase in str(error) for phrase in phrases):
            raise MismatchError(f"expected {phrases} in: {error}") from None
    else:
        raise MismatchError(f"expected {kind.__name__}: {phrases}")
