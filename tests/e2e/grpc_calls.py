"""gRPC calls on a bare HTTP/2 connection, which the fixture `http2` gives."""

from harness import Code
from harness.grpc_peer import fill, messages, plain
from harness.http2_peer import Http2Connection
from support import values

CALL, SESSION = "/opd.v1.Dispatcher/Call", "/opd.v1.Dispatcher/Session"


def framed(kind, **fields):
    body = fill(getattr(messages(), kind)(), fields).SerializeToString()
    return b"\0" + len(body).to_bytes(4) + body


NEG = framed("CallRequest", op="neg", args=[[1]])


class Http2(Http2Connection):
    def status(self, stream):
        while "grpc-status" not in self.headers[stream]:
            self.step()
        return int(self.headers[stream]["grpc-status"])

    def messages(self, stream, kind):
        data = memoryview(bytes(self.data[stream]))
        while data:
            end = 5 + int.from_bytes(data[1:5])
            yield getattr(messages(), kind).FromString(data[5:end])
            data = data[end:]

    def check_serves(self, **headers):
        stream = self.send(self.open(CALL, **headers), NEG, end=True)
        assert self.status(stream) == 0
        assert values(plain(*self.messages(stream, "CallResponse"))) == [-1]

    def check_past(self, stream, flag):
        assert self.status(stream) == Code.RESOURCE_EXHAUSTED
        assert flag in self.headers[stream]["grpc-message"]
