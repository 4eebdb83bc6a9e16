"""Programs: loading them into the daemon, publishing them and calling them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Array
from ._errors import DataLoss, FailedPrecondition, InvalidArgument
from ._host import Host, Registration
from ._parcel import Parcel
from ._session import Session
from ._wire import Fields

Source = str | bytes | os.PathLike[str]
"""A program's text or bytes, or a model file's path or bytes. Only a text has several lines."""

_PREFIX = "program::"
_SAFETENSORS_MARK = b"\0\0\0\0{"  # the high half of its header's length, and that header's start


class Program(Registration):
    """A program in the daemon. Calling it takes one round trip."""

    name: str
    op: str
    """The operator that it defines."""
    schema: str

    def __init__(self, session: Session, host: Host, about: Fields) -> None:
        super().__init__(host, about.get("registration") or 0, None)
        self._session = session
        self.op, self.schema = about["op"], about["schema"]
        self.name = self.op.removeprefix(_PREFIX)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Gives None, its one result, or a tuple of several."""
        return self._session.run(self._session.call(self.op, args, kwargs))

    def text(self) -> str:
        return str(self._session.run(self._session.ask("disassemble", name=self.name)))

    def remove(self) -> None:
        """Only for what `load` gave, since other clients may depend on any other."""
        if not self.id:
            raise FailedPrecondition(
                f"{self.op} did not come from load(); use unpublish() to remove a published program"
            )
        super().remove()

    def __repr__(self) -> str:
        return f"<opd.Program {self.schema}>"


class Programs:
    """The part of a client that deals in programs."""

    _session: Session
    _host: Host

    def load(
        self,
        source: Source,
        *,
        tensors: Mapping[str, Any] | None = None,
        weights: Source | None = None,
        name: str | None = None,
    ) -> Program:
        """Loads a program's text or bytes, or a model file, until `remove` or the client's end.

        `weights` is a safetensors file, as a path or as bytes. `tensors` has more weights: the
        program shares a Tensor, and has a copy of an array.
        """
        return self._load(source, tensors, weights, {"name": name})

    def publish(
        self,
        name: str,
        source: Source,
        *,
        tensors: Mapping[str, Any] | None = None,
        weights: Source | None = None,
        replace: bool = False,
    ) -> Program:
        """As `load`, but the weights are read-only copies, and it lasts until `unpublish`."""
        fields = {"name": name, "publish": True, "replace": replace}
        return self._load(source, tensors, weights, fields)

    def unpublish(self, name: str) -> None:
        """Calls that are running finish first."""
        self._session.run(self._session.ask("unload", name=name))

    def programs(self) -> list[dict[str, Any]]:
        """All clients' programs, each with its `name`, `schema` and `weight_bytes`."""
        return list(self._session.run(self._session.ask("programs")))

    def program(self, name: str) -> Program:
        """One that some client has published or loaded. Its calls follow a replacement."""
        op = _PREFIX + name
        schema = self._session.run(self._session.ask("schema", op=op))
        return Program(self._session, self._host, {"op": op, "schema": schema})

    def _load(
        self,
        source: Source,
        tensors: Mapping[str, Any] | None,
        weights: Source | None,
        fields: Fields,
    ) -> Program:
        if isinstance(source, str) and "\n" in source:
            fields["text"] = source
        elif isinstance(source, bytes) and source[4:9] != _SAFETENSORS_MARK:
            fields["program"] = source
        elif weights is None:
            weights = source
        else:
            raise InvalidArgument("load: a model file has its own weights, and takes no others")
        session = self._session
        parcel = Parcel(session, "cpu")
        if weights is not None:
            fields["weights"] = parcel.add(_bytes_of(weights))
        if tensors:
            fields["tensors"] = {name: parcel.add(value) for name, value in tensors.items()}
        session.run(parcel.upload(temporary=False))
        try:
            if fields.get("publish"):
                about = session.run(session.ask("load", **fields))
            else:
                about = self._host.add(session, "load", fields, None)
        except (DataLoss, FailedPrecondition, InvalidArgument) as error:
            if weights is None or isinstance(weights, bytes):
                raise
            raise type(error)(f"{os.fspath(weights)}: {error}") from None
        finally:
            del parcel  # a traceback must not keep the file's bytes in the daemon
        return Program(session, self._host, about)


def _bytes_of(file: Source) -> Array:
    """A file is mapped, so that it is never whole in this process's own memory."""
    if isinstance(file, bytes):
        return np.frombuffer(file, np.uint8)
    path = Path(file)
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
