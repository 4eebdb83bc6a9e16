"""The call ring: the same messages through shared memory, and clients that misuse it."""

import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest

from harness import Code, array, tensor
from harness.agents import agent_command
from harness.ring_peer import (
    HEADER,
    READ,
    READER_SLEEPS,
    REPLIES,
    REQUESTS,
    WRITER_SLEEPS,
    WRITTEN,
    RingPeer,
    memfd,
)
from support import ROOT, await_stats, begin, define, eventually, refused, send_endless_call, values

SIZE = HEADER + (2 << 12)
LARGE = np.arange(20_000, dtype=np.float32)


@pytest.fixture
def ring(daemon):
    return daemon.connect(RingPeer)


def rings_mapped(daemon):
    return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("memfd:")


def assert_only_this_one_is_left(daemon, peer):
    await_stats(peer, connections=1, handles=0)
    assert rings_mapped(daemon) == 0
    assert values(peer.call("neg", [1])) == [-1]


@pytest.mark.parametrize("order", [12, 20])
@pytest.mark.parametrize("poll_us", ["0", "200"])
def test_pipelined_messages_of_any_size_cross_a_ring(start, order, poll_us):
    ring = start("--poll-us", poll_us).connect(lambda path: RingPeer(path, order))
    sizes = random.Random(1).choices([1, 7, 1000, len(LARGE)], k=100)
    requests = [ring.send("call", op="neg", args=[tensor(LARGE[:size])]) for size in sizes]
    for size, request in zip(sizes, requests, strict=True):
        assert np.array_equal(array(ring.result(request)[0]), -LARGE[:size])


def test_a_kernel_is_hosted_over_a_ring_and_its_last_reply_counts(ring, peer):
    define(ring, "t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, ring, "t::f", [1, 2])
    invoke.reply(invoke.call("neg", {"id": invoke.args[0]["id"]}))
    assert values(peer.result(request)) == [-1, -2]

    request, invoke = begin(peer, ring, "t::f", [1, 2])
    ring.wake = lambda: None
    invoke.reply([[7]])
    ring.close()
    assert values(peer.result(request)) == [7]


@pytest.mark.flags("--max-unread=1K")
def test_a_client_that_reads_late_gets_every_reply(ring):
    requests = [ring.send("call", op="ones", args=[[1000]]) for _ in range(50)]
    assert all(len(values(ring.result(request))) == 1000 for request in requests)


def test_after_a_half_close_replies_larger_than_the_ring_still_come(ring):
    request = ring.send("call", op="ones", args=[[5000]])
    ring.half_close()
    assert values(ring.result(request)) == [1] * 5000
    ring.await_close()


def test_requests_find_their_descriptors_although_the_socket_is_unread(daemon, ring):
    """One poll of the socket brings only the first descriptor, and the ring has four requests."""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for number in (1, 2, 3):
            fd = memfd(4096)
            os.write(fd, bytes([number]))
            ring.pass_descriptor(fd)
            os.close(fd)
        *attached, lacking = [ring.send("attach", id=id_, size=4096) for id_ in (1, 2, 3, 4)]
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    for number, request in enumerate(attached, 1):
        ring.result(request)
        first_byte = {"segment": number, "offset": 0, "dtype": "int8", "shape": [1]}
        assert values(ring.call("neg", first_byte)) == [-number]
    with refused(Code.INVALID_ARGUMENT, "descriptor"):
        ring.result(lacking)


def test_a_quiet_ring_dozes_even_while_the_daemon_is_busy(ring, peer):
    ring.ask("info")
    eventually(lambda: ring.words[REQUESTS + READER_SLEEPS])
    send_endless_call(peer)
    assert values(ring.call("neg", [1])) == [-1]
    eventually(lambda: ring.words[REQUESTS + READER_SLEEPS])


def test_a_ring_that_never_rests_holds_up_no_socket_ring_timer_or_signal(build, daemon, peer, ring):
    words = ["bench", "--op", "add", "--transport", "ring", "--pipeline", "256", "--duration", "50"]
    command = [build / "opctl", *words]
    env = {**os.environ, "OPD_SOCKET": str(daemon.socket)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as load:
        try:
            eventually(lambda: peer.ask("stats")["connections"] > 2)
            define(ring, "t::f() -> ()", key="CompositeExplicitAutograd")
            for _ in range(20):
                assert values(ring.call("neg", [1])) == [-1]
                with refused(Code.DEADLINE_EXCEEDED):
                    peer.call("t::f", timeout_ms=5)
            assert load.poll() is None
            daemon.process.terminate()
            assert daemon.process.wait(20) == 0
        finally:
            load.kill()


@pytest.mark.parametrize(
    ("hello", "make", "words"),
    [
        (b"R\x0c", lambda: memfd(SIZE, seals=0), "sealed"),
        (b"R\x0c", lambda: memfd(SIZE - 1), "shorter"),
        (b"R\x0c", lambda: os.open(os.devnull, os.O_RDWR), "not a memfd"),
        (b"R\x0c", None, "no descriptor"),
        (b"R\x0b", lambda: memfd(SIZE), "from 12 to 20"),
        (b"R\x15", lambda: memfd(8 << 20), "from 12 to 20"),
        (b"R", lambda: memfd(SIZE), "from 12 to 20"),
    ],
)
def test_a_bad_ring_is_refused_and_the_socket_goes_on(daemon, peer, hello, make, words):
    fds = [make()] if make else []
    socket.send_fds(peer.socket, [hello], fds)
    for fd in fds:
        os.close(fd)
    with refused(Code.INVALID_ARGUMENT, "ring", words):
        peer.result(-1)
    assert_only_this_one_is_left(daemon, peer)


@pytest.mark.parametrize("cursor", [REQUESTS + WRITTEN, REPLIES + READ])
@pytest.mark.parametrize("value", [1 << 20, 1 << 31, 2**32 - 5000])
def test_an_impossible_cursor_closes_that_client_alone(daemon, peer, ring, cursor, value):
    ring.ask("put", id=1, tensor=[1])
    ring.send("call", op="ones", args=[[5000]])
    ring.words[cursor] = value
    ring.wake()
    assert_only_this_one_is_left(daemon, peer)


def test_the_daemon_ignores_what_is_written_over_its_own_cursors(ring):
    for value in [0, 77, 2**32 - 1]:
        request = ring.send("call", op="neg", args=[[value]])
        assert values(ring.result(request)) == [-value]
        ring.words[REQUESTS + READ] = value
        ring._room = lambda: 1000
    assert ring.ask("stats")["connections"] == 1


def test_too_many_descriptors_close_that_client_alone(daemon, peer, ring):
    with Path(os.devnull).open() as file:
        socket.send_fds(ring.socket, [b"\0"], [file.fileno()] * 100)
    assert_only_this_one_is_left(daemon, peer)


@pytest.mark.flags("--max-memory=16M", "--max-message=64K")
@pytest.mark.parametrize("spoiled", [range(HEADER, SIZE), range(1024)], ids=["bytes", "header"])
def test_memory_that_is_overwritten_while_it_is_read_harms_nobody_else(daemon, peer, spoiled):
    chance = random.Random(2)
    batch = msgpack.packb([0, 1, "call", [{"op": "neg", "args": [tensor(LARGE[:8])]}]]) * 40
    peer.ask("put", id=1, tensor=[5])
    for _ in range(60):
        with RingPeer(daemon.socket) as ring:
            ring.send_bytes(batch)
            for _ in range(100):
                ring.memory[chance.choice(spoiled)] = chance.randrange(256)
            ring.wake()
            assert values(peer.call("neg", {"id": 1})) == [-5]
    peer.ask("free", ids=[1])
    assert_only_this_one_is_left(daemon, peer)


DIES_HALFWAY = """
import os, signal, sys, msgpack
from harness.ring_peer import RingPeer
ring = RingPeer(sys.argv[1])
ring.ask("put", id=1, tensor=[1])
ring.send_bytes(msgpack.packb([0, 9, "put", [{"id": 2, "tensor": [0.5] * 9000}]])[:40000])
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_client_killed_halfway_through_a_message_leaves_nothing(daemon, peer):
    command = [sys.executable, "-c", DIES_HALFWAY, daemon.socket]
    assert subprocess.run(command, cwd=ROOT / "tests", check=False).returncode == -signal.SIGKILL
    assert_only_this_one_is_left(daemon, peer)


def test_bytes_that_are_not_messages_get_an_error_in_the_ring(ring):
    ring.send_bytes(b"\xc1")
    with refused(Code.INVALID_ARGUMENT):
        ring.result(0)
    ring.await_close()


@pytest.mark.parametrize(
    ("wrapper", "rings"),
    [
        (["env", "-u", "OPD_TRANSPORT"], 1),
        (["env", "OPD_TRANSPORT=socket"], 0),
        (["prlimit", "--fsize=4096"], 0),
    ],
)
def test_libopd_takes_a_ring_if_it_may_and_can(daemon, peer, wrapper, rings):
    command = [*wrapper, *agent_command("c", daemon.socket, "host")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline()
        assert values(peer.call("c::twice", [1.5])) == [3]
        assert rings_mapped(daemon) == rings


def test_libopd_refuses_an_unknown_transport(daemon):
    command = ["env", "OPD_TRANSPORT=pigeon", *agent_command("c", daemon.socket, "call", "neg", 4)]
    printed = subprocess.check_output(command, text=True)
    assert "OPD_TRANSPORT: expected ring or socket, got 'pigeon'" in printed


@pytest.mark.flags("--max-unread=64K")
def test_a_client_that_never_reads_is_read_no_further_and_the_daemon_sleeps(daemon, ring):
    def is_stuck():
        if ring._room() > 100:
            ring.send_bytes(msgpack.packb([0, 1, "info", []]) * (ring._room() // 9))
        return ring.words[REPLIES + WRITER_SLEEPS] and not ring.words[REQUESTS + READER_SLEEPS]

    eventually(lambda: is_stuck() and ring._room() <= 100)
    stat = Path(f"/proc/{daemon.process.pid}/stat")
    eventually(lambda: stat.read_text().split()[2] == "S")
