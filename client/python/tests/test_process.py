"""Threads, tasks, forks, signals, and daemons that come and go."""

import asyncio
import gc
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest

import opd
from waiting import PATIENCE, eventually


def script(text):
    command = [sys.executable, "-c", f"import opd, os, sys\n{text}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def gate(c):
    """The operator t::wait gives back its argument once this is set."""
    event = threading.Event()
    c.define("t::wait(Tensor x) -> Tensor")
    c.kernel("t::wait", "CPU", lambda x: event.wait(PATIENCE) and x)
    yield event
    event.set()


def test_the_package_has_the_daemons_version(c):
    assert c.info()["version"] == opd.__version__


def test_threads_share_a_client(c, gate, await_no_handles):
    def count(start):
        x = c.tensor(np.full(1 + start % 2 * 70_000, start))
        for _ in range(50):
            x = c.ops.t.wait(x + 1)
        return x[-1].item()

    gate.set()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count, range(8))) == list(range(50, 58))
    await_no_handles()


@pytest.mark.flags("--max-streams", 16)
def test_tasks_take_turns_and_a_cancelled_one_leaks_nothing(c, gate, await_no_handles):
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(c.aio.call("t::wait", [1]), 0.01)
        c.stats()  # arrives behind the cancellation, which ends the frame within that turn
        assert c.stats()["frames"] == 0
        tasks = asyncio.gather(*(c.aio.call("t::wait", [i]) for i in range(100)))
        await asyncio.sleep(0.01)
        gate.set()
        assert [x.item() for x in await tasks] == list(range(100))

    asyncio.run(main())
    await_no_handles()


def test_an_interrupt_at_any_point_leaves_the_client_whole(c, gate, await_no_handles):
    def work():
        assert (c.tensor([1]) + 1).item() == 2
        assert c.ops.t.wait([3]).item() == 3
        assert np.array_equal(c.tensor(large).numpy(), large)

    gate.set()
    large, draw = np.arange(70_000), random.Random(1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.collect()
    try:
        for _ in range(1000):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-6 + draw.random() ** 2 * 2e-3, 1)
                while True:
                    work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    work()
    await_no_handles()


def test_a_signal_handler_may_make_calls(c, gate):
    gate.set()
    x, seen = c.tensor([1]), []

    def handler(*_):
        seen.append(c.ops.t.wait(x + 2).item())

    previous = signal.signal(signal.SIGALRM, handler)
    try:
        for round_ in range(300):
            signal.setitimer(signal.ITIMER_REAL, 1e-6 * (1 + round_))
            while len(seen) == round_:
                assert (x + 1).item() == 2
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert seen == [3] * 300


def test_a_forked_child_leaves_the_parents_client_alone():
    with script("""
c = opd.start()
x = c.tensor([1])
if not os.fork():
    try:
        x + 1
    except opd.FailedPrecondition as error:
        print("fork" in str(error), opd.connect(c.socket).call("neg", [2]).item())
    del x
    c.close()
    sys.exit()
print(os.wait()[1], x.item())
""") as child:
        assert child.communicate(timeout=PATIENCE)[0] == "True -2\n0 1\n"


def test_when_the_daemon_dies_every_pending_call_fails(c, gate):
    x = c.tensor([1])
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(c.ops.t.wait, x) for _ in range(3)]
        waits += [pool.submit(asyncio.run, c.aio.call("t::wait", x)), pool.submit(c.serve_forever)]
        eventually(lambda: c.stats()["frames"] == 4)
        os.kill(c.pid, signal.SIGKILL)
        assert {type(wait.exception(PATIENCE)) for wait in waits} == {opd.Unavailable}
    with pytest.raises(opd.Unavailable, match=c.socket):
        x + 1
    with opd.start() as fresh, pytest.raises(opd.InvalidArgument, match="another client"):
        fresh.tensor([5]) + x


def test_serve_forever_returns_on_close(other):
    threading.Timer(0.01, other.close).start()
    other.serve_forever()
    with pytest.raises(opd.Unavailable, match="closed"):
        other.info()


def test_a_script_with_a_kernel_just_exits(c):
    with script("""
c = opd.connect()
c.define("t::f(Tensor x) -> Tensor")
c.kernel("t::f", "CPU", lambda x: x)
print(c.ops.t.f([1]).item())
""") as child:
        assert (child.communicate(timeout=PATIENCE)[0], child.returncode) == ("1\n", 0)


def test_a_private_daemon_ends_with_its_client():
    with opd.start() as closed:
        pass
    dropped = opd.start().pid
    gc.collect()
    assert has_ended(closed.pid) and has_ended(dropped)
    assert not Path(closed.socket).parent.exists()


def test_a_private_daemon_survives_ctrl_c_but_not_its_parent():
    with script("""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
c = opd.start()
try:
    print(c.pid, flush=True)
    c.serve_forever()
except KeyboardInterrupt:
    print(c.tensor(7).item(), flush=True)
    c.serve_forever()
""") as child:
        pid = int(child.stdout.readline())
        os.killpg(child.pid, signal.SIGINT)
        answer = child.stdout.readline()
        survived = child.poll() is None
        child.kill()
    assert (answer, survived) == ("7\n", True)
    eventually(lambda: has_ended(pid))


def test_a_daemon_that_cannot_start_says_why(folder):
    with pytest.raises(opd.Unavailable, match="--nonsense"):
        opd.start("--nonsense")
    with pytest.raises(opd.Unavailable, match="OPD_DAEMON"):
        opd.start(daemon=folder / "absent")


def test_the_socket_is_found_as_the_daemon_finds_it(folder, monkeypatch):
    private = folder / f"opd-{os.geteuid()}"
    for variable, path in ("OPD_SOCKET", "none.sock"), ("XDG_RUNTIME_DIR", "opd.sock"):
        with pytest.raises(opd.Unavailable, match=f"no daemon at {folder / path}.*run `opd`"):
            opd.connect()
        monkeypatch.setenv(variable, "")
    with pytest.raises(opd.Unavailable, match=f"{private}/opd.sock"):
        opd.connect()
    private.mkdir()
    private.chmod(0o755)
    with pytest.raises(opd.PermissionDenied, match="0700"):
        opd.connect()


@pytest.mark.parametrize(
    ("reply", "kind", "cause"),
    [
        (msgpack.packb([1, 1, None, {"protocol": 7}]), opd.FailedPrecondition, "7.*version 1"),
        (msgpack.packb([1, 0, [8, "too many"], None]), opd.ResourceExhausted, "too many"),
        (b"HTTP/1.1 400\r\n", opd.Unavailable, "does not speak"),
    ],
)
def test_a_server_that_will_not_do_is_refused_with_the_cause(folder, reply, kind, cause):
    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor() as pool:
        listener.bind(os.environ["OPD_SOCKET"])
        listener.listen()
        connecting = pool.submit(opd.connect)
        with listener.accept()[0] as peer, pytest.raises(kind, match=cause):
            peer.recv(1000)
            peer.sendall(reply)
            connecting.result(PATIENCE)
