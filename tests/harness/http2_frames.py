"""HTTP/2 with no state machine, for what no stock client would send."""

import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import hpack
from hyperframe import frame as frames

from harness.peer import PATIENCE, Tcp


class Frames:
    """Bare frames, since the package h2 takes any GOAWAY for the end. It answers no PING."""

    def __init__(self, path: Path | str | Tcp) -> None:
        if isinstance(path, Tcp):
            self.socket = socket.create_connection((path.host, path.port), PATIENCE)
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.settimeout(PATIENCE)
            self.socket.connect(str(path))
        self.input = self.socket.makefile("rb")
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.headers: dict[int, dict[Any, Any]] = defaultdict(dict)
        self.data: dict[int, bytes] = defaultdict(bytes)
        self.resets: dict[int, int] = {}
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.send(frames.SettingsFrame())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.input.close()
        self.socket.close()

    def send(self, *some: frames.Frame) -> None:
        self.socket.sendall(b"".join(frame.serialize() for frame in some))

    def request(
        self,
        stream: int,
        method: str,
        body: bytes | None = None,
        metadata: Iterable[tuple[str, str]] = (),
    ) -> Iterator[frames.Frame]:
        path = f"/{'grpc.health' if method.startswith('Health') else 'opd'}.v1.{method}"
        fields = {":method": "POST", ":path": path, "content-type": "application/grpc"}
        block = self.encoder.encode([*fields.items(), *metadata])
        yield frames.HeadersFrame(stream, block, flags=["END_HEADERS"])
        if body is not None:
            yield frames.DataFrame(stream, body, flags=["END_STREAM"])

    def open(self, *request: Any) -> None:
        self.send(*self.request(*request))

    def read(self) -> frames.Frame:
        frame, length = frames.Frame.parse_frame_header(memoryview(self.input.read(9)))
        frame.parse_body(memoryview(self.input.read(length)))
        if isinstance(frame, frames.HeadersFrame):
            self.headers[frame.stream_id] |= dict(self.decoder.decode(frame.data))
        elif isinstance(frame, frames.DataFrame):
            self.data[frame.stream_id] += frame.data
        elif isinstance(frame, frames.RstStreamFrame):
            self.resets[frame.stream_id] = frame.error_code
        return frame

    def until(self, kind: type[frames.Frame]) -> Any:
        while not isinstance(frame := self.read(), kind):
            pass
        return frame

    def sync(self) -> None:
        self.send(frames.PingFrame(0, b"12345678"))
        self.until(frames.PingFrame)

    def status(self, stream: int) -> int:
        while "grpc-status" not in self.headers[stream]:
            self.read()
        return int(self.headers[stream]["grpc-status"])
