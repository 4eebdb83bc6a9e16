"""The lives of the nodes' daemons, and of the models in them."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import ray
import samples
from processes import PATIENCE, await_equal, daemons, parent_of, traces

import opd
import opd.ray

INPUTS = np.array([[2, 7, 9, 3]]), np.ones((1, 4), np.int64)


class Worker:
    def use(self, model: opd.ray.Model) -> tuple[bytes, str]:
        """The model's answer, and the socket of the daemon that gave it."""
        answer = model(*INPUTS).tobytes()
        with opd.ray.connect() as client:
            return answer, client.socket

    def make(self, path: Path) -> opd.ray.Model:
        return opd.ray.Model(path)


def worker_on(node: str) -> Any:
    return ray.remote(Worker).options(num_cpus=0, resources={node: 1}).remote()


def get(references: Any) -> Any:
    return ray.get(references, timeout=PATIENCE)


def answer_of(path: Path) -> bytes:
    with opd.start("--threads", 1) as client:
        return bytes(client.load(path)(*INPUTS).numpy().tobytes())


def weights_in(socket: str) -> list[int]:
    with opd.connect(socket) as client:
        return [program["weight_bytes"] for program in client.programs()]


@pytest.mark.usefixtures("job")
def test_each_node_has_one_daemon_with_one_copy_of_the_weights(
    small: Path, add_node: Callable[[], Any]
) -> None:
    want = answer_of(small)
    by_bytes, by_path = opd.ray.Model(small.read_bytes()), opd.ray.Model(small)
    assert not daemons()

    def race(node: str) -> str:
        workers = [worker_on(node) for _ in range(3)]
        get([worker.__ray_ready__.remote() for worker in workers])
        calls = [worker.use.remote(model) for model in (by_bytes, by_path) for worker in workers]
        [(answer, socket)] = set(get(calls))
        assert answer == want
        for worker in workers:
            ray.kill(worker)
        return str(socket)

    first = race("head")
    add_node()  # later than the job, its models and its first daemon
    second = race("second")
    assert first != second and set(daemons()) == {first, second}

    before = daemons()
    assert get(worker_on("second").use.remote(by_path)) == (want, second)
    assert daemons() == before, "they outlive the workers that started them"
    for socket, cpus in (first, min(3, len(os.sched_getaffinity(0)))), (second, 1):
        [weights] = weights_in(socket)
        assert 0.9 < weights / small.stat().st_size <= 1
        with opd.connect(socket) as client:
            assert client.info()["threads"] <= cpus
    await_equal(lambda: ray.available_resources().get("CPU"), 4)


@pytest.mark.usefixtures("job")
def test_a_daemon_comes_back_with_its_models_and_flags(small: Path) -> None:
    want = answer_of(small)
    opd.ray.init("--threads", 3)
    model, worker = opd.ray.Model(small.read_bytes()), worker_on("head")
    _, socket = get(worker.use.remote(model))
    for its_actor, by in (False, signal.SIGKILL), (False, signal.SIGTERM), (True, signal.SIGKILL):
        pid = daemons()[socket]
        os.kill(parent_of(pid) if its_actor else pid, by)
        await_equal(daemons, {})
        answer, socket = get(worker.use.remote(model))
        assert answer == model(*INPUTS).tobytes() == want
        assert list(daemons()) == [socket]
    with opd.ray.connect() as client:
        assert client.info()["threads"] == 3


@pytest.mark.usefixtures("job")
def test_a_changed_file_and_other_mistakes_are_refused(small: Path) -> None:
    worker = worker_on("head")
    with pytest.raises(opd.FailedPrecondition, match="driver must call"):
        get(worker.make.remote(small))
    opd.ray.init()
    with pytest.raises(opd.FailedPrecondition, match="must come once"):
        opd.ray.init()
    old = get(worker.make.remote(small))
    before, socket = get(worker.use.remote(old))

    samples.write_model(small, seed=1)
    with pytest.raises(opd.FailedPrecondition, match=r"small\.safetensors .* make a new Model"):
        get(worker.use.remote(old))
    new = opd.ray.Model(small)
    assert get(worker.use.remote(new))[0] == answer_of(small) != before
    assert len(weights_in(socket)) == 1

    with pytest.raises(opd.FailedPrecondition, match="at most 512"):
        new(*np.ones((2, 1, 513), np.int64))
    with pytest.raises(opd.InvalidArgument, match="the bytes of a Model"):
        opd.ray.Model(small.read_bytes()[:-1])(*INPUTS)
    small.unlink()
    with pytest.raises(opd.NotFound, match=r"cannot read .*small\.safetensors"):
        new(*INPUTS)


def test_a_driver_that_is_killed_leaves_nothing(cluster: Any) -> None:
    with pytest.raises(opd.FailedPrecondition, match=r"call ray\.init\(\)"):
        opd.ray.connect()
    script = "import ray, opd.ray; ray.init(); opd.ray.connect(); input()"
    environment = os.environ | {"RAY_ADDRESS": cluster.address}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as driver:
        await_equal(lambda: len(daemons()), 1)
        driver.kill()
    await_equal(traces, [])
