"""The set-up of docs/access.md, with a real HAProxy at each end."""

import contextlib
from dataclasses import replace

import grpc
import numpy as np
import pytest

from harness import Code, Daemon, Peer, Tcp, array, tensor
from harness.grpc_peer import GrpcPeer
from harness.haproxy import NAME, haproxy, make_certificate
from support import await_stats, define, refused, send_endless_call, values


@pytest.fixture(scope="module")
def daemon():
    with Daemon(tcp=True) as started:
        yield started


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "server")


@pytest.fixture(scope="module")
def secure(daemon, certificate):
    variables = {"OPD_TLS_CERTIFICATE": certificate, "OPD_TCP": daemon.tcp.target}
    with haproxy("haproxy-server.cfg", "OPD_TLS_LISTEN", **variables) as port:
        yield replace(daemon.tcp, port=port)


@contextlib.contextmanager
def tunnel(secure, authority, name=NAME):
    variables = {"OPD_TLS_SERVER": secure.target, "OPD_TLS_NAME": name, "OPD_TLS_CA": authority}
    with haproxy("haproxy-client.cfg", "OPD_TCP", **variables) as port:
        yield Tcp("127.0.0.1", port, secure.token)


def exercise(guest, daemon):
    assert guest.ask("info")["role"] == "guest"
    large = np.arange(1 << 18, dtype=np.float32)
    assert np.array_equal(array(guest.call("neg", tensor(large))[0]), -large)
    define(
        guest, "demo::twice(Tensor x) -> Tensor", lambda i: i.call("mul", i.args[0], 2), data=False
    )
    assert values(guest.call("demo::twice", [1, 2])) == [2, 4]
    send_endless_call(guest)
    guest.ask("info", stream=1)
    guest.close()
    with daemon.connect() as owner:
        await_stats(owner, connections=1, registrations=0, tensor_bytes=0)


def test_a_stock_grpc_client_speaks_tls(daemon, certificate, secure):
    def open_channel():
        options = [("grpc.ssl_target_name_override", NAME), ("grpc.enable_http_proxy", 0)]
        trust = grpc.ssl_channel_credentials(certificate.read_bytes())
        return grpc.secure_channel(secure.target, trust, options)

    exercise(GrpcPeer(secure, open_channel()), daemon)
    with refused(Code.UNAUTHENTICATED):
        GrpcPeer(replace(secure, token=None), open_channel())
    with open_channel() as channel:
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", 60) == b"\x08\x01"


def test_msgpack_rpc_goes_through_a_proxy_of_its_own(daemon, certificate, secure):
    with tunnel(secure, certificate) as local:
        exercise(Peer(local), daemon)
        with refused(Code.UNAUTHENTICATED):
            Peer(replace(local, token="x" * 32))
    with pytest.raises(ConnectionError):
        Peer(secure)


def test_that_proxy_gives_the_token_to_no_other_server(certificate, secure, tmp_path):
    for authority, name in (make_certificate(tmp_path, "other"), NAME), (certificate, "other.test"):
        with tunnel(secure, authority, name) as local, pytest.raises(ConnectionError):
            Peer(local)
