"""Tensors in shared memory: what is shared, what is copied, and what is refused."""

import fcntl
import mmap
import os
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

from harness import Code, Peer, array
from harness.grpc_peer import GrpcPeer
from support import (
    await_stats,
    begin,
    define,
    descriptors,
    held,
    refused,
    send_endless_call,
    values,
)

SEALED = fcntl.F_SEAL_SHRINK


def memfd(size, seals=SEALED):
    file = os.fdopen(os.memfd_create("test", os.MFD_ALLOW_SEALING), "r+b")
    file.truncate(size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, seals)
    return file


def attach(peer, segment=1, count=16, **fields):
    """Attaches a segment that holds 0, 1, 2 and so on, and returns its elements."""
    with memfd(4 * count) as file:
        elements = np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32)
        elements[:] = np.arange(count)
        peer.ask_with(file.fileno(), "attach", id=segment, size=4 * count, **fields)
    return elements


def at(offset, *shape, **fields):
    return {"segment": 1, "offset": offset, "dtype": "float32", "shape": list(shape), **fields}


def mappings(daemon):
    return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("memfd:test")


def test_an_input_is_read_from_the_segment_with_its_strides(peer):
    attach(peer)
    assert values(peer.call("add", at(1, 2, 2, strides=[1, 4]), at(0, 2))) == [[1, 6], [2, 7]]
    assert values(peer.call("cat", [at(3, 1), at(16, 0), at(15, 1)])) == [3, 15]


def test_a_written_argument_changes_in_the_segment_and_comes_back_as_its_description(peer):
    elements = attach(peer)
    (out,) = peer.call("add.out", at(0, 2), at(2, 2), kwargs={"out": at(8, 2, strides=[2])})
    assert out == at(8, 2, strides=[2], device="cpu")
    assert peer.call("mul_", out, 10) == [out]
    assert elements[8:11].tolist() == [20, 9, 40]


def test_an_out_in_a_segment_is_never_resized(peer, host):
    elements = attach(peer)
    peer.ask("put", id=1, tensor=at(4, 3), share=True)
    define(
        host, "t::f(Tensor x, Tensor y, *, Tensor(a!) out) -> Tensor(a!)", lambda _: [[1.0, 2.0]]
    )
    with host.serving():
        for op in "add.out", "t::f":
            for out in at(4, 3), at(4, 0), {"id": 1}:
                with refused(Code.INVALID_ARGUMENT, "'out'", "cannot be resized", "[2]"):
                    peer.call(op, at(0, 2), at(0, 2), kwargs={"out": out})
    assert elements.tolist() == list(range(16))


def test_a_temporary_is_treated_as_an_inline_tensor(peer, host):
    attach(peer)
    assert values(peer.call("mul_", at(1, 2, temporary=True), -1)) == [-1, -2]
    resized = peer.call("add.out", at(4, 2), at(4, 2), kwargs={"out": at(8, 1, temporary=True)})
    assert values(resized) == [8, 10]
    define(host, "t::f(Tensor(a!) x) -> ()")
    with refused(Code.INVALID_ARGUMENT, "doesn't return it"):
        peer.call("t::f", at(0, 2, temporary=True))


@pytest.mark.parametrize(
    ("op", "args"),
    [("view", [[4]]), ("contiguous", []), ("reshape", [[4]]), ("mul_", [1]), ("t::same", [])],
)
def test_a_kept_result_aliases_a_segment_only_if_that_was_asked_for(peer, host, op, args):
    elements = attach(peer)
    define(host, "t::same(Tensor(a) x) -> Tensor(a)", lambda i: [{"id": i.args[0]["id"]}])
    peer.ask("put", id=1, tensor=at(0, 4))
    peer.ask("put", id=2, tensor=at(0, 4), share=True)
    with host.serving():
        peer.call(op, at(0, 4), *args, keep=[3])
        peer.call(op, {"id": 2}, *args, keep=[4])
        peer.call(op, at(0, 4, share=True), *args, keep=[5])
        (snapshot,) = peer.call(op, at(0, 4, temporary=True), *args, inline_limit=0)
    elements[0] = 9
    assert [held(peer, i)[0] for i in (1, 2, 3, 4, 5, snapshot["id"])] == [0, 9, 0, 9, 9, 0]


def test_a_large_reply_is_a_snapshot_however_late_it_is_read(peer):
    count = 1 << 20
    elements = attach(peer, count=count)
    request = peer.send("call", op="view", args=[at(0, count), [count]])
    peer.await_input()
    elements[:] = -1
    assert (array(peer.result(request)[0]) == np.arange(count)).all()


def test_ranges_move_between_a_handle_and_a_segment(peer):
    elements = attach(peer)
    peer.ask("allocate", id=1, dtype="float32", shape=[3, 2])
    peer.call("t", {"id": 1}, keep=[2])
    assert peer.ask("write", id=2, **{"from": at(0, 6)}) is None
    peer.ask("write", id=2, start=4, **{"from": at(14, 2)})
    assert held(peer, 1) == [[0, 3], [1, 14], [2, 15]]
    assert peer.ask("get", id=2, start=2, count=3, into=at(8, 3)) is None
    peer.ask("get", id=1, into=at(0, 3, 2))
    assert elements[:12].tolist() == [0, 3, 1, 14, 2, 15, 6, 7, 2, 3, 14, 11]


@pytest.mark.parametrize(("method", "field"), [("get", "into"), ("write", "from")])
def test_a_range_must_fit_its_tensor_in_the_segment(peer, method, field):
    attach(peer)
    peer.ask("allocate", id=1, dtype="float32", shape=[4])
    for run, words in [
        (at(0, 3), "expected 4 elements of float32, got 3"),
        (at(0, 4, dtype="int32"), "got 4 of int32"),
        (at(0, 4, strides=[2]), "contiguous"),
        ({"id": 1}, "in a segment"),
        ([1, 2, 3, 4], "in a segment"),
    ]:
        with refused(Code.INVALID_ARGUMENT, f"field '{field}'", words):
            peer.ask(method, id=1, **{field: run})
    with refused(Code.INVALID_ARGUMENT, "not within"):
        peer.ask(method, id=1, start=5, **{field: at(0, 1)})


def test_a_read_only_segment_is_never_written(peer, host):
    attach(peer, read_only=True)
    define(host, "t::f(Tensor(a!) x) -> ()")
    peer.ask("put", id=1, tensor=at(0, 4), share=True)
    peer.ask("put", id=2, tensor=at(0, 4))
    training = [{"id": 2}, at(4, 4), True, 0.1, 0.1, False]
    for method, fields in [
        ("call", {"op": "mul_", "args": [at(0, 4), 2]}),
        ("call", {"op": "t::f", "args": [{"id": 1}]}),
        ("call", {"op": "batch_norm", "args": [at(0, 2, 4), None, None, *training]}),
        ("get", {"id": 2, "into": at(0, 4)}),
        ("write", {"id": 1, "from": at(4, 4)}),
    ]:
        with refused(Code.PERMISSION_DENIED, "read-only"):
            peer.ask(method, **fields)
    peer.call("mul_", {"id": 2}, 2)


def test_a_kernel_sees_no_segment_of_its_callers_and_gives_copies_from_its_own(peer, host):
    theirs, ours = attach(peer), attach(host)
    define(host, "t::f(Tensor x, Tensor(a!) y) -> Tensor", inline_limit=0)
    request, invoke = begin(peer, host, "t::f", at(5, 2), at(10, 2), keep=[1])
    x, y = invoke.args
    assert (x.get("segment"), x["offset"]) == (None, 0)
    invoke.ask("get", id=x["id"], into=at(0, 2))
    invoke.ask("write", id=y["id"], **{"from": at(1, 2)})
    invoke.reply([at(0, 3)])
    peer.result(request)
    ours[:] = -1
    assert held(peer, 1) == [5, 6, 2]
    assert theirs[10:12].tolist() == [6, 2]


def test_no_work_of_a_kernel_on_a_segment_outlasts_the_call(peer, host):
    attach(peer, count=1 << 15)
    define(host, "t::f(Tensor x) -> ()", data=False)
    request, invoke = begin(peer, host, "t::f", at(0, *[1 << 13] * 3, strides=[1, 1, 1]))
    stray = host.send("call", op="sum", args=[{"id": invoke.args[0]["id"]}])
    invoke.reply([])
    assert peer.result(request) == []
    with refused(Code.NOT_FOUND, "has ended"):
        host.result(stray)


@pytest.mark.parametrize("other_name", [False, True])
def test_a_freed_handle_in_a_reply_is_the_callers_alone(peer, host, other_name):
    attach(host)
    define(host, "t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, "t::f", [0], keep=[1])
    invoke.ask("put", id=1, tensor=at(1, 2))
    invoke.ask("put", id=2, tensor={"id": 1} if other_name else [0.0])
    host.send_together([1, invoke.msgid, None, [{"id": 1}]], [2, "free", [{"ids": [1]}]])
    peer.result(request)
    host.call("mul_", {"id": 2}, 2)
    assert held(peer, 1) == [1, 2]


def test_a_segment_is_private_to_its_connection(peer, host):
    attach(peer)
    with refused(Code.NOT_FOUND, "argument 'self'", "unknown segment 1"):
        host.call("neg", at(0, 1))
    host.ask("detach", id=1)
    assert values(peer.call("neg", at(1, 1))) == [-1]


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (at(13, 4), "need 68 bytes, got 64"),
        (at(0, 2, strides=[16]), "need 68 bytes, got 64"),
        (at(-1, 1), "negative offset"),
        (at(8, 2, strides=[-1]), "negative stride"),
        (at(2**62, 1), "overflow"),
        (at(0, 1, data=b"1234"), "no 'id', 'data'"),
        (at(0, 1, device="meta"), "meta"),
        (at(0, 1, segment="one"), "an int as 'segment'"),
        (at(0, 1, dtype=None), "needs the field 'dtype'"),
    ],
)
def test_a_bad_view_is_refused(peer, tensor, words):
    attach(peer)
    with refused(Code.INVALID_ARGUMENT, "argument 'self'", words):
        peer.call("neg", tensor)


def test_a_refused_attach_consumes_its_descriptor(daemon, peer):
    attach(peer)
    before = descriptors(daemon)
    reading, writing = os.pipe()
    with memfd(64) as good, memfd(64, 0) as unsealed, os.fdopen(reading), os.fdopen(writing, "w"):
        for fd, fields, code in [
            (unsealed.fileno(), {}, Code.INVALID_ARGUMENT),
            (reading, {}, Code.INVALID_ARGUMENT),
            (good.fileno(), {"size": 65}, Code.INVALID_ARGUMENT),
            (good.fileno(), {"size": 0}, Code.INVALID_ARGUMENT),
            (good.fileno(), {"size": 2**62}, Code.RESOURCE_EXHAUSTED),
            (good.fileno(), {"id": 0}, Code.INVALID_ARGUMENT),
            (good.fileno(), {"id": 1}, Code.ALREADY_EXISTS),
            (good.fileno(), {"colour": 1}, Code.INVALID_ARGUMENT),
        ]:
            with refused(code, "attach"):
                peer.ask_with(fd, "attach", **{"id": 2, "size": 64, **fields})
    with refused(Code.INVALID_ARGUMENT, "no file descriptor"):
        peer.ask("attach", id=2, size=64)
    assert (descriptors(daemon), mappings(daemon)) == (before, 1)


def test_a_client_that_passes_its_own_socket_cannot_outlive_itself(peer, host):
    attach(host)
    socket.send_fds(host.socket, [b"\x94"], [host.socket.fileno()])
    host.close()
    await_stats(peer, segments=0)


def test_grpc_cannot_attach(daemon):
    with refused(Code.UNIMPLEMENTED, "attach", "file descriptor"):
        daemon.connect(GrpcPeer).ask("attach", id=1, size=64)


def test_a_detached_segment_stays_mapped_until_its_last_user_ends(daemon, peer):
    attach(peer)
    blocker = send_endless_call(peer)
    queued = peer.send("put", id=1, tensor=at(2, 2), share=True)
    peer.notify("detach", id=1)
    late = peer.send("call", op="neg", args=[at(0, 1)])
    attach(peer)[:] = -1
    peer.notify("cancel", request=blocker)
    peer.result(queued)
    with refused(Code.NOT_FOUND, "unknown segment 1"):
        peer.result(late)
    assert held(peer, 1) == [2, 3]
    await_stats(peer, segments=2, segment_bytes=128)
    peer.ask("free", ids=[1])
    await_stats(peer, segments=1, segment_bytes=64)
    assert mappings(daemon) == 1


def test_a_client_that_leaves_during_a_call_leaves_no_mapping(daemon, host):
    peer = daemon.connect(Peer)
    attach(peer, count=1 << 15)
    define(host, "t::f(Tensor x) -> ()", data=False)
    begin(peer, host, "t::f", at(0, 4))
    peer.send("call", op="sum", args=[at(0, *[1 << 13] * 3, strides=[1, 1, 1])], stream=1)
    peer.ask("info", stream=2)
    peer.close()
    await_stats(host, segments=0, segment_bytes=0)
    assert mappings(daemon) == 0


@pytest.mark.flags("--max-segments=2", "--max-all-segments=3", "--max-segment-memory=256")
@pytest.mark.edge("max_segments", "max_all_segments")
def test_the_limits_count_whatever_is_mapped(peer, host):
    attach(peer)
    peer.ask("put", id=1, tensor=at(0, 1), share=True)
    peer.ask("detach", id=1)
    attach(peer)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-segments"):
        attach(peer, 2)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-segment-memory"):
        attach(host, count=33)
    attach(host)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-all-segments"):
        attach(host, 2)
    peer.ask("free", ids=[1])
    attach(host, 2)


def test_bytes_that_change_or_vanish_during_calls_do_no_harm(peer):
    side = 256
    elements = attach(peer, count=side * side)
    noise = np.random.default_rng(1).integers(0, 2**32, side * side, np.uint32).view(np.float32)
    done = threading.Event()

    def scribble():
        while not done.wait(0.0001):
            elements[:] = noise
            elements.base.obj.madvise(mmap.MADV_REMOVE)

    thread = threading.Thread(target=scribble)
    thread.start()
    try:
        x = at(0, side, side)
        for op, *args in [("softmax.int", x, 1), ("mm", x, x), ("argmax", x, 0), ("exp", x)] * 5:
            assert peer.call(op, *args)[0]["shape"][0] == side
    finally:
        done.set()
        thread.join()


def test_a_sparse_segment_cannot_be_larger_than_the_memory(peer):
    """Reading a hole fills it, so one `sum` of this would leave the machine none."""
    size = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
    with memfd(size) as file, refused(Code.RESOURCE_EXHAUSTED, "--max-segment-memory"):
        peer.ask_with(file.fileno(), "attach", id=1, size=size)


@pytest.mark.flags("--max-message=4096")
def test_only_an_attach_that_is_too_large_to_read_consumes_its_descriptor(peer):
    with memfd(4) as file, refused(Code.RESOURCE_EXHAUSTED, "--max-message"):
        peer.ask_with(file.fileno(), "attach", id=1, size=4, padding=bytes(5000))
    with memfd(64) as file:
        with refused(Code.RESOURCE_EXHAUSTED, "--max-message"):
            peer.ask_with(file.fileno(), "call", padding=bytes(5000))
        peer.ask("attach", id=1, size=64)


@pytest.mark.parametrize("method", ["write", "get"])
def test_a_range_may_overlap_its_own_tensor(peer, method):
    elements = attach(peer)
    peer.ask("put", id=1, tensor=at(0, 4, 4, strides=[1, 4]), share=True)
    expected = elements.copy()
    tensor = expected.reshape(4, 4).T
    if method == "write":
        peer.ask("write", id=1, start=1, **{"from": at(0, 10)})
        tensor.flat[1:11] = expected[:10].copy()
    else:
        peer.ask("get", id=1, start=1, count=10, into=at(0, 10))
        expected[:10] = tensor.flat[1:11]
    assert elements.tolist() == expected.tolist()
