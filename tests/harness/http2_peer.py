"""gRPC frame by frame, with no thread: it can stop reading, be forked, and come in thousands."""

import queue
import socket
from collections import defaultdict
from pathlib import Path

import h2.config
import h2.connection
import h2.events

from harness.grpc_peer import GrpcPeer, messages
from harness.peer import PATIENCE, BasePeer


class Http2Connection:
    """A connection that gives the daemon room to send only while `reading`."""

    def __init__(self, path: Path | str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="ascii"))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.headers: dict[int, dict[object, object]] = defaultdict(dict)
        self.data: dict[int, bytearray] = defaultdict(bytearray)
        self.events: list[type] = []
        self.reading = True
        self.sync()

    def open(self, path: str, **headers: str) -> int:
        usual = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "localhost"}
        stream = self.h2.get_next_available_stream_id()
        fields = usual | {"content-type": "application/grpc"} | headers
        self.h2.send_headers(stream, list(fields.items()))
        return stream

    def send(self, stream: int, data: bytes, end: bool = False) -> int:
        while data:
            size = min(self.h2.local_flow_control_window(stream), self.h2.max_outbound_frame_size)
            if size:
                self.h2.send_data(stream, data[:size])
                data = data[size:]
            else:
                self.step()
        if end:
            self.h2.end_stream(stream)
        return stream

    def flush(self) -> None:
        self.socket.sendall(self.h2.data_to_send())

    def step(self) -> None:
        self.flush()
        self.receive()

    def receive(self) -> None:
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionError
        for event in self.h2.receive_data(data):
            self.events.append(type(event))
            if isinstance(event, h2.events.ResponseReceived | h2.events.TrailersReceived):
                self.headers[event.stream_id] |= dict(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                self.data[event.stream_id] += event.data
                if self.reading:
                    self.h2.acknowledge_received_data(len(event.data), event.stream_id)

    def sync(self) -> None:
        """Waits until the daemon has dealt with all that was sent. Its ack may overtake that."""
        for _ in range(2):
            self.events.clear()
            self.h2.ping(b"12345678")
            while h2.events.PingAckReceived not in self.events:
                self.step()


class Http2Peer(GrpcPeer):
    """A Session stream on such a connection. It reads only while it waits."""

    def __init__(self, path: Path | str) -> None:
        BasePeer.__init__(self)
        self._incoming = queue.SimpleQueue()
        self._connection = Http2Connection(path)
        self._session = self._connection.open("/opd.v1.Dispatcher/Session")
        self.welcome = messages().SessionResponse.FromString(self._next_message()).welcome

    def send_bytes(self, data: bytes) -> None:
        self._connection.send(self._session, b"\0" + len(data).to_bytes(4) + data)
        self._connection.flush()

    def close(self) -> None:
        self._connection.socket.close()

    def _next_message(self) -> bytes:
        data = self._connection.data[self._session]
        while len(data) < (end := 5 + int.from_bytes(data[1:5])):
            headers = self._connection.headers[self._session]
            if "grpc-status" in headers:
                raise ConnectionError(f"the daemon ended the session: {headers}")
            self._connection.step()
        message = bytes(data[5:end])
        del data[:end]
        return message

    def _step(self) -> None:
        self._incoming.put(messages().SessionResponse.FromString(self._next_message()))
        super()._step()
