"""`clients` and `disconnect`, and their subcommands."""

import contextlib
import fcntl
import json
import os
import resource
import select
import socket
import subprocess

import grpc
import numpy as np
import pytest

from harness import Code, Peer, tensor
from harness.grpc_peer import GrpcPeer
from support import await_stats, begin, define, refused, send_endless_call

PROGRAM = "program(Tensor x) -> Tensor\nreturn %x"


def number(peer):
    (own,) = [row["client"] for row in peer.ask("clients") if row["self"]]
    return own


def opctl(build, daemon, *words, status=0):
    command = [build / "opctl", "--socket", daemon.socket, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.mark.both_wires
def test_it_counts_and_names_what_a_client_owns(build, daemon, peer, host, wire):
    own = number(host)
    host.ask("put", id=7, tensor=tensor(np.ones((64, 4), np.float32)))
    define(host, "t::f(Tensor x) -> Tensor")
    host.ask("create_key", name="spy", above="Python")
    mode = host.ask("create_mode", name="quiet")
    host.register(key="Python", mode="quiet")
    host.ask("load", name="same", text=PROGRAM)
    running, _ = begin(host, host, "t::f", [1.0])
    queued = host.send("info")
    host.ask("info", stream=1)

    (row,) = peer.ask("clients", client=own)
    who = {"uid": os.geteuid(), "role": "owner", "pid": os.getpid(), "self": False}
    counts = {"registrations": 6, "keys": 1, "modes": 1, "programs": 1, "pending": 2}
    assert (who | counts).items() <= row.items() and row["tensor_bytes"] >= 1024
    assert row["wire"] == ("grpc" if wire is GrpcPeer else "msgpack")
    owns = row["owns"]
    assert {"id": 7, "dtype": "float32", "shape": [64, 4], "device": "cpu"} in owns["handles"]
    assert [(r["kind"], r["name"], r["key"]) for r in owns["registrations"]] == [
        ("definition", "t::f", ""),
        ("kernel", "t::f", "CPU"),
        ("key", "spy", "spy"),
        ("mode", "quiet", ""),
        ("handler", "quiet", "Python"),
        ("program", "program::same", ""),
    ]
    requests = {r["id"]: (r["method"], r["op"], r["running"]) for r in owns["requests"]}
    assert requests == {running: ("call", "t::f", True), queued: ("info", "", False)}
    text = " ".join(opctl(build, daemon, "clients", own).split())
    for words in "7 float32[64, 4] on cpu", "kernel t::f at CPU", "running call t::f":
        assert words in text

    host.ask("unregister", registration=mode, stream=1)
    row = json.loads(opctl(build, daemon, "clients", own, "--json"))
    assert (row["modes"], row["registrations"]) == (0, 4)


def test_segments_and_long_lists(build, daemon, peer):
    with os.fdopen(os.memfd_create("s", os.MFD_ALLOW_SEALING), "wb") as file:
        file.truncate(8192)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        peer.ask_with(file.fileno(), "attach", id=3, size=8192)
    for handle in range(1, 1004):
        peer.notify("allocate", id=handle, dtype="int8", shape=[1])
    (row,) = peer.ask("clients", client=number(peer))
    assert (row["segments"], row["owns"]["segments"]) == (1, [{"id": 3, "bytes": 8192}])
    assert (row["handles"], len(row["owns"]["handles"])) == (1003, 1000)
    assert "and 3 more" in opctl(build, daemon, "clients", row["client"])
    assert "unknown or has gone" in opctl(build, daemon, "clients", 999, status=1)
    assert "expected a number" in opctl(build, daemon, "disconnect", "x", status=2)


@pytest.mark.both_wires
def test_a_disconnected_client_is_told_why_and_loses_all(daemon, peer, host, wire):
    own = number(host)
    define(host, "t::f(Tensor x) -> Tensor")
    call, _ = begin(peer, host, "t::f", [1.0], stream=1)
    endless = send_endless_call(host)
    host.ask("info", stream=1)
    with refused(Code.INVALID_ARGUMENT, "'reason'", "256"):
        peer.ask("disconnect", client=own, reason="x" * 257)
    peer.ask("disconnect", client=own, reason="too greedy")
    why = "disconnected by an owner of the daemon: too greedy"
    with refused(Code.UNAVAILABLE, why):
        host.result(endless)
    host.await_close()
    if wire is GrpcPeer:
        assert (host.stream.code(), host.stream.details()) == (grpc.StatusCode.UNAVAILABLE, why)
    else:
        assert host.replies == [[1, 0, [Code.UNAVAILABLE, why], None]]
    with refused(Code.UNAVAILABLE, "t::f"):
        peer.result(call)
    await_stats(peer, connections=1, registrations=0)
    assert [(int(e["client"]), e["reason"]) for e in daemon.events("dismissed")] == [(own, why)]
    with refused(Code.NOT_FOUND):
        peer.ask("disconnect", client=own)
    peer.ask("disconnect", client=number(peer))
    peer.await_close()


def test_one_that_reads_nothing_is_ended_too(peer, host):
    own = number(host)
    for _ in range(8):
        host.send("call", op="zeros", args=[[1 << 20]])
    host.await_input()
    peer.ask("disconnect", client=own)
    poller = select.poll()
    poller.register(host.socket, select.POLLHUP)
    assert poller.poll(60_000)


def test_libopd_passes_the_reason_on(build, daemon, peer):
    command = [build / "opctl", "--socket", daemon.socket, "top", "--interval", "10ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as victim:
        victim.stdout.readline()
        (row,) = [row for row in peer.ask("clients") if row["pid"] == victim.pid]
        assert opctl(build, daemon, "disconnect", row["client"], "--reason", "enough") == ""
        assert b"an owner of the daemon: enough" in victim.communicate(timeout=60)[1]


@pytest.mark.parametrize("may_watch", [False, True])
def test_a_guest_sees_and_ends_only_its_own_users(start, may_watch):
    daemon = start(*["--allow=watch"] * may_watch, tcp=True)
    owner, guest, other = daemon.connect(), daemon.connect_tcp(), daemon.connect_tcp()
    await_stats(owner, connections=3)
    seen = [(row["role"], row["wire"], row["uid"]) for row in guest.ask("clients")]
    first = [("owner", "msgpack", os.geteuid())] * may_watch
    assert seen == first + [("guest", "msgpack/tcp", None)] * 2
    if not may_watch:
        with refused(Code.NOT_FOUND):
            guest.ask("clients", client=number(owner))
    with refused(Code.PERMISSION_DENIED if may_watch else Code.NOT_FOUND):
        guest.ask("disconnect", client=number(owner))
    guest.ask("disconnect", client=number(other))
    with refused(Code.UNAVAILABLE, "a client of the same user"):
        other.result(0)
    owner.ask("disconnect", client=number(guest))
    await_stats(owner, connections=1)


def test_thousands_are_listed_while_others_leave(build, start):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    count = min(5000, most // 2)
    daemon = start()
    peer = daemon.connect(Peer)
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(count)]
        for one in crowd:
            one.connect(str(daemon.socket))
        await_stats(peer, connections=count + 1)
        assert len(opctl(build, daemon, "clients").splitlines()) == count + 3
        stayers = [row["client"] for row in peer.ask("clients")[::2]]
        listings = [peer.send("clients", stream=stream) for stream in range(3)]
        for one in crowd[::2]:
            one.close()
        for listing in listings:
            numbers = [row["client"] for row in peer.result(listing)]
            assert numbers == sorted(set(numbers)) and set(stayers) <= set(numbers)
