"""Shared arrays, and the buffers that carry other large arrays."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opd
from waiting import PATIENCE, eventually

LARGE = np.arange(1_500_007, dtype="float32")  # goes round a buffer's slots, and ends inside one


@pytest.fixture
def traffic(monkeypatch):
    """The size of each piece that this process sends or receives."""
    sizes = []

    def spy(name, size_of):
        def method(*args):
            sizes.append(size_of(result := real(*args)))
            return result

        real = getattr(socket.socket, name)
        monkeypatch.setattr(socket.socket, name, method)

    spy("sendmsg", int)
    spy("recv", len)
    return sizes


def shared(c, array):
    result = c.shared_array(array.shape, array.dtype)
    result[...] = array
    return result


def held():
    """The inodes of the segments that this process has open or mapped."""
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    inodes = {int(line.split()[4]) for line in lines if "memfd:opd" in line}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:opd" in str(link.readlink()):
                inodes.add(link.stat().st_ino)
    return inodes


def test_large_arrays_stay_off_the_socket_and_come_back_private(c, other, traffic):
    other.define("t::twice(Tensor x) -> Tensor")
    other.kernel("t::twice", "CPU", lambda x: x.numpy() * 2)
    x = c.tensor(LARGE)
    first = x.numpy()
    x.write(LARGE[::-1])
    assert np.array_equal(c.ops.t.twice(LARGE).numpy(), LARGE * 2)
    assert np.array_equal(asyncio.run(c.aio.numpy(x)), LARGE[::-1])
    assert np.array_equal(first, LARGE) and first.base.flags.owndata
    assert 0 < sum(traffic) < 50_000
    assert c.stats()["segments"] == 2


def test_a_shared_array_and_its_views_go_by_reference(c, traffic):
    grid = LARGE[:240_000].reshape(400, 600)
    a, out = shared(c, grid), c.shared_array((600, 400))
    assert type(a) is np.ndarray and not out.any()
    result = c.call("add", a.T, np.broadcast_to(a[:, 1], (600, 400)), out=out)
    assert np.array_equal(out, grid.T + grid[:, 1])
    out[0, 0] = -5
    assert result[0, 0].item() == -5
    c.call("mul_", a[1::2, 5:], 2)
    assert np.array_equal(a[1::2, 5:], 2 * grid[1::2, 5:]) and np.array_equal(a[::2], grid[::2])
    assert sum(traffic) < 20_000
    assert c.stats()["segments"] == 2  # so no buffer was needed


@pytest.mark.parametrize("dtype", ["bool", "int16", "float64", ml_dtypes.bfloat16])
def test_any_view_of_a_shared_array_is_read_rightly(c, other, dtype):
    a = shared(c, (np.arange(24) % 5).astype(dtype).reshape(2, 3, 4))
    views = [a, a[::-1, :, ::-2], a[:1][::-1], a[:, :0], a[1, 2, 3, ...], a.view("uint8")]
    odd = a.view("uint8").reshape(-1)[1:9].view("int32")
    for view in *views, odd, a.view(">i2"):
        for client in c, other:
            assert np.array_equal(client.call("clone", view).numpy(), view)


def test_a_write_that_would_be_lost_or_is_forbidden_is_refused(c, other):
    a = c.shared_array(4)
    frozen = a[:]
    frozen.flags.writeable = False
    for client, target in (c, a[::-1]), (c, frozen), (c, a.copy()), (other, a):
        with pytest.raises(opd.InvalidArgument, match="writes it"):
            client.call("add_", target, 1)
        with pytest.raises(opd.InvalidArgument, match="share=True needs"):
            client.tensor(target, share=True)
    with pytest.raises(opd.InvalidArgument, match="no array can have"):
        c.shared_array((2, -1))
    with pytest.raises(opd.InvalidArgument):
        c.call("add", np.ones(9, "float32"), 1, out=a)
    assert not a.any()


@pytest.mark.parametrize("count", [3, len(LARGE)])
def test_a_copy_stays_a_copy_unless_sharing_is_asked_for(c, count):
    a = shared(c, LARGE[:count])
    c.define("t::scratch(Tensor x) -> Tensor")
    c.kernel("t::scratch", "CPU", lambda x: a)
    copies = [
        c.tensor(a),
        c.call("view", a, [-1]),
        c.ops.t.scratch([0]),
        c.tensor(np.zeros_like(a)),
    ]
    copies[-1].write(a)
    same = c.tensor(a, share=True)
    a[:] = -1
    assert all(np.array_equal(x.numpy(), LARGE[:count]) for x in copies)
    same += 3
    assert (a == 2).all()


@pytest.mark.parametrize("side", [4, 1500])
def test_a_write_from_a_tensors_own_memory_is_right(c, side):
    grid = np.arange(side * side, dtype="float32").reshape(side, side)
    a = c.shared_array(grid.shape)
    x = c.tensor(a, share=True)
    for view in np.flip, np.transpose:
        a[:] = grid
        x.write(view(a))
        assert np.array_equal(a, view(grid))
    x[:0].write(a[:0])
    x[1:].write(a[:-1])
    assert np.array_equal(a[1:], grid.T[:-1])


def test_a_view_outlives_its_array_and_no_later_array_takes_its_place(c):
    neighbour = c.shared_array(1)
    view = c.tensor(shared(c, LARGE[:4]), share=True)[1:]
    for _ in range(3):
        c.shared_array(4)[:] = 9
    del neighbour
    c.shared_array(4)[:] = 9
    assert view.tolist() == [1, 2, 3]


def test_many_arrays_take_few_segments_and_leave_nothing(c, other):
    before = held()
    arrays = [c.shared_array(size, "int8") for size in [10] * 5000 + [300_000] * 300]
    for i, array in enumerate(arrays):
        array[[0, -1]] = i % 100
    assert all(array[0] == array[-1] == i % 100 for i, array in enumerate(arrays))
    assert c.stats()["segments"] == len(held() - before) < 40
    del arrays, array
    eventually(lambda: other.stats()["segments"] == other.stats()["segment_bytes"] == 0)
    assert held() <= before


def test_arrays_that_are_made_at_once_behind_a_full_socket_all_arrive(c):
    filler = np.zeros(60_000, "float32")
    c.call("neg", filler)

    async def main():
        os.kill(c.pid, signal.SIGSTOP)
        try:
            calls = asyncio.gather(*(c.aio.call("neg", filler) for _ in range(20)))
            arrays = asyncio.gather(*(c.aio.shared_array(2) for _ in range(100)))
            await asyncio.sleep(0.05)
        finally:
            os.kill(c.pid, signal.SIGCONT)
        await calls
        return await arrays

    arrays = asyncio.run(main())
    assert [c.call("add_", a, i)[1] for i, a in enumerate(arrays)] == list(range(100))
    assert c.stats()["segments"] <= 16


def test_an_array_outlives_its_client_and_the_buffers_do_not(c):
    before = held()
    with opd.connect() as brief:
        a = shared(brief, LARGE)
        brief.tensor(LARGE)
    eventually(lambda: c.stats()["segments"] == 0)
    assert np.array_equal(a, LARGE)
    del a
    assert held() <= before


def test_more_transfers_than_buffers_all_arrive(c):
    async def there_and_back(i):
        sent = LARGE[i : 100_000 + i]
        return np.array_equal(await c.aio.numpy(await c.aio.tensor(sent)), sent)

    async def many():
        return all(await asyncio.gather(*map(there_and_back, range(20))))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: asyncio.run(many()), range(3)))
    assert c.stats()["segments"] <= 10


@pytest.mark.flags("--max-segments", 1)
def test_with_no_room_for_a_buffer_arrays_take_the_socket(c):
    a = shared(c, LARGE)
    assert np.array_equal(c.tensor(LARGE[::-1]).numpy(), a[::-1])
    with pytest.raises(opd.ResourceExhausted, match="segments"):
        c.shared_array(len(LARGE))


def test_an_abandoned_read_cannot_reach_a_later_transfer(c):
    stale, target = c.tensor(-LARGE), c.tensor(LARGE)

    async def main():
        os.kill(c.pid, signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(c.aio.numpy(stale), 0.02)
            writing = asyncio.create_task(c.aio.write(target, LARGE + 1))
            await asyncio.sleep(0.02)
        finally:
            os.kill(c.pid, signal.SIGCONT)
        await writing

    asyncio.run(main())
    assert np.array_equal(target.numpy(), LARGE + 1)
    eventually(lambda: c.stats()["segments"] == 1)


def test_a_forked_child_gets_neither_the_buffers_nor_the_next_arrays_place(c):
    text = """
import opd, os, numpy as np
c = opd.connect()
x, small = c.tensor(np.zeros(100_000)), c.shared_array(1)
mine = x.numpy()
if not os.fork():
    mine[:] = 1
    for attempt in lambda: x.write(mine), lambda: c.shared_array(1):
        try:
            attempt()
        except opd.FailedPrecondition:
            print("refused", flush=True)
    os._exit(0)
os.wait()
print(mine.any(), x.numpy().any())
"""
    output = subprocess.check_output([sys.executable, "-c", text], text=True, timeout=PATIENCE)
    assert output == "refused\nrefused\nFalse False\n"
