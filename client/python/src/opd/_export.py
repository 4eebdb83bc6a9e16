"""`opd.export`, which imports PyTorch only when it is called."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._client import Client, connect, start
from ._errors import InvalidArgument, Unavailable


def export(
    model: Any,
    example_inputs: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    dynamic_shapes: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> None:
    """Writes a `torch.nn.Module` to a model file, which the daemon runs with no PyTorch.

    `example_inputs`, `kwargs` and `dynamic_shapes` are as for `torch.export.export`. A daemon says
    which operators there are, and checks the program: `client`'s, else the one that `connect`
    finds, else a private one. If this fails, whatever was at `path` is still there.
    """
    from .torch._export import write_model

    if not isinstance(example_inputs, tuple | list):
        kind = type(example_inputs).__name__
        raise InvalidArgument(f"export: example_inputs must be a tuple of arguments, got a {kind}")
    with _replacing(Path(path).resolve()) as draft, _some_client(client) as client:
        write_model(client, draft, model, tuple(example_inputs), dict(kwargs or {}), dynamic_shapes)


def _some_client(given: Client | None) -> contextlib.AbstractContextManager[Client]:
    if given:
        return contextlib.nullcontext(given)
    try:
        return connect()
    except Unavailable:
        return start()


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which then takes the place of `path` at one stroke, and durably."""
    if path.exists() and not path.is_file():
        raise InvalidArgument(f"export: {path} is not a regular file")
    if not path.parent.is_dir():
        raise InvalidArgument(f"export: there is no folder {path.parent}")
    with tempfile.TemporaryDirectory(prefix=".opd-export-", dir=path.parent) as folder:
        draft = Path(folder, "model")
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        draft.chmod(mode)  # safetensors makes a new file, for its owner alone
        _sync(draft)
        draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
