"""A gRPC session that looks like a raw `Peer`, so that one test runs over both wires."""

import contextlib
import functools
import importlib.util
import queue
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from harness.peer import NOTIFICATION, PATIENCE, RESPONSE, BasePeer, RpcError, Tcp

PROTO = Path(__file__).parents[2] / "proto" / "opd.proto"


@functools.cache
def messages() -> Any:
    """The module that protoc generates from opd.proto."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["protoc", f"-I{PROTO.parent}", f"--python_out={folder}", PROTO], check=True)
        spec = importlib.util.spec_from_file_location("opd_pb2", Path(folder, "opd_pb2.py"))
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


def open_channel(path: Path | str | Tcp, *more: tuple[str, int]) -> grpc.Channel:
    """A connection of its own, which takes messages of any size."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    options += [("grpc.enable_http_proxy", 0), *more]
    return grpc.insecure_channel(path.target if isinstance(path, Tcp) else f"unix:{path}", options)


def bearer(path: Path | str | Tcp) -> tuple[tuple[str, str], ...]:
    """The metadata that every call to `path` needs."""
    token = path.token if isinstance(path, Tcp) else None
    return () if token is None else (("authorization", f"Bearer {token}"),)


def _as_value(value: Any) -> dict[str, Any]:
    match value:
        case None:
            return {}
        case bool() | int() | float():
            return {next(t for t in (bool, int, float) if isinstance(value, t)).__name__: value}
        case str():
            return {"string": value}
        case list() | tuple():
            return {"list": value}
        case {"float": _}:
            return dict(value)
    return {"tensor": value}


def _as_fields(kind: Any, value: Any) -> dict[str, Any]:
    match kind.name:
        case "Value":
            return _as_value(value)
        case "Keep":
            return {"all": value} if isinstance(value, bool) else {"ids": value}
        case "Tensor" if not isinstance(value, dict):
            return {"values": value, "dtype": "int64" if np.asarray(value).dtype == int else None}
    return {kind.fields[0].name: value} if len(kind.fields) == 1 else dict(value)


def fill(message: Any, value: Any) -> Any:
    """Sets a message from what msgpack-RPC would have in its place."""
    message.SetInParent()
    if message.DESCRIPTOR.full_name == "google.protobuf.Value":
        holder = message.list_value if isinstance(value, list) else None
        if holder is None:
            setattr(message, "bool_value" if isinstance(value, bool) else "number_value", value)
        else:
            holder.SetInParent()
            holder.extend(value)
        return message
    for name, item in _as_fields(message.DESCRIPTOR, value).items():
        field, target = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
        if item is None:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            for key in item:
                fill(target[key], item[key])
        elif field.message_type and field.is_repeated:
            for each in item:
                fill(target.add(), each)
        elif field.message_type:
            fill(target, item)
        elif field.is_repeated:
            target.extend(item)
        else:
            setattr(message, name, item)
    return message


def plain(message: Any) -> Any:
    """What msgpack-RPC would have in place of a message, or of one of its fields."""
    if hasattr(message, "GetEntryClass"):
        return {key: plain(message[key]) for key in message}
    if not hasattr(message, "DESCRIPTOR"):
        return [plain(item) for item in message] if hasattr(message, "append") else message
    kind = message.DESCRIPTOR
    if kind.name == "Value":
        return next((plain(item) for _, item in message.ListFields()), None)
    if kind.name == "Tensor":
        given = {field.name: plain(item) for field, item in message.ListFields()}
        return {"shape": [], **({"strides": []} if "offset" in given else {}), **given}
    fields = {
        field.name: None
        if field.has_presence and not message.HasField(field.name)
        else plain(getattr(message, field.name))
        for field in kind.fields
    }
    return fields if len(fields) > 1 else next(iter(fields.values()), None)


class GrpcPeer(BasePeer):
    """A Session stream. A thread reads it all the time, so replies never back up."""

    def __init__(self, path: Path | str | Tcp, channel: grpc.Channel | None = None) -> None:
        super().__init__()
        self.channel = channel or open_channel(path)
        self._bearer = bearer(path)
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._incoming: queue.SimpleQueue[Any] = queue.SimpleQueue()
        session: Any = self.channel.stream_stream(
            "/opd.v1.Dispatcher/Session",
            response_deserializer=messages().SessionResponse.FromString,
        )
        self.stream = session(iter(self._outgoing.get, None), metadata=self._bearer)
        try:
            self.welcome = next(self.stream).welcome
        except grpc.RpcError as error:
            self.close()
            raise RpcError(error.code().value[0], error.details() or "") from None
        threading.Thread(target=self._read, daemon=True).start()

    def unary(self, method: str, token: str | None = None, **fields: Any) -> Any:
        """Makes a unary call on this connection, inside the session that has `token`, if any."""
        return self.await_unary(self.begin_unary(method, token, **fields))

    def begin_unary(
        self, method: str, token: str | None = None, timeout: float = PATIENCE, **fields: Any
    ) -> Any:
        """The same without waiting. Returns a future, for `await_unary`."""
        rpc = messages().DESCRIPTOR.services_by_name["Dispatcher"].methods_by_name[method.title()]
        request = fill(getattr(messages(), rpc.input_type.name)(), fields)
        inside = (("opd-session", token),) if token else ()
        return self.channel.unary_unary(
            f"/opd.v1.Dispatcher/{rpc.name}",
            response_deserializer=getattr(messages(), rpc.output_type.name).FromString,
        ).future(request.SerializeToString(), timeout, self._bearer + inside)

    @staticmethod
    def await_unary(future: Any) -> Any:
        try:
            return plain(future.result())
        except grpc.RpcError as error:
            raise RpcError(error.code().value[0], error.details() or "") from None

    def send_message(self, message: Any) -> None:
        fields: dict[str, Any]
        if message[0] == RESPONSE:
            _, msgid, error, result = message
            if error is not None:
                code, text = error[:2] if isinstance(error, list) else (0, error)
                result = {"error": {"code": code, "message": text}}
            fields = {
                "id": msgid,
                "reply": result if isinstance(result, dict) else {"results": result},
            }
        else:
            *_, method, params = message
            fields = {"notify": True} if message[0] == NOTIFICATION else {"id": message[1]}
            fields[method] = params[0] if params else {}
        self.send_bytes(fill(messages().SessionRequest(), fields).SerializeToString())

    def send_bytes(self, data: bytes) -> None:
        """Sends one SessionRequest."""
        self._outgoing.put(data)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        def serve() -> None:
            while self._step_unless_woken():
                pass

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            self._incoming.put(None)
            thread.join()

    def half_close(self) -> None:
        self._outgoing.put(None)

    def close(self) -> None:
        self._outgoing.put(None)
        self.channel.close()

    def _read(self) -> None:
        with contextlib.suppress(grpc.RpcError):
            for response in self.stream:
                self._incoming.put(response)
        self._incoming.put(ConnectionError("the daemon ended the session"))

    def _step(self) -> None:
        self._step_unless_woken()

    def _step_unless_woken(self) -> bool:
        response = self._incoming.get(timeout=PATIENCE)
        if response is None:
            return False
        if isinstance(response, ConnectionError):
            self._incoming.put(response)
            raise response
        name = response.WhichOneof("body")
        body = plain(getattr(response, name))
        if name == "invoke":
            self._take([0, response.id, name, [body]])
        elif name == "error":
            self._take([RESPONSE, response.id, [body["code"], body["message"]], None])
        else:
            self._take([RESPONSE, response.id, None, body])
        return True
