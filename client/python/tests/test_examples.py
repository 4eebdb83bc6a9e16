"""The programs in client/examples, each in a process of its own. The test is their workload."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import opd
from waiting import PATIENCE, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


@contextlib.contextmanager
def attached(name):
    command = [sys.executable, EXAMPLES / name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "attached\n"
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def repeating(step):
    """Gives the list of its results, and fails if any step does."""
    results, stop = [], threading.Event()

    def work():
        while not stop.is_set():
            results.append(step())

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work)
        try:
            yield results
        finally:
            stop.set()
            job.result()


def goes_on(results):
    before = len(results)
    eventually(lambda: len(results) > before + 2)


def test_the_nan_checker_names_the_first_bad_operator_and_leaves(c):
    x, shift = c.tensor([[1.0, 2.0, 3.0]]), [0]
    with (
        repeating(lambda: ((x - shift[0]).sqrt() * 2).sum().item()) as results,
        attached("nan_checker.py") as checker,
    ):
        goes_on(results)
        assert checker.poll() is None
        shift[0] = 2
        report = checker.communicate(timeout=PATIENCE)[0]
        assert report == "aten::sqrt made the first NaN, from inputs of shapes [(1, 3)]\n"
        goes_on(results)
    assert (checker.returncode, c.stats()["keys"]) == (0, 0)


def test_the_workload_outlives_a_nan_checker_that_is_killed(c):
    x = c.tensor([4.0])
    with attached("nan_checker.py"):
        assert (x.sqrt().item(), c.stats()["keys"]) == (2, 1)
    eventually(lambda: c.stats()["keys"] == 0)
    assert x.sqrt().item() == 2


def test_the_flop_counter_counts(c):
    output = subprocess.check_output([sys.executable, EXAMPLES / "flop_counter.py"], text=True)
    counts = {op: int(n.replace(",", "")) for n, op in map(str.split, output.splitlines())}
    want = {
        "aten::convolution": 2 * (8 * 64 * 8 * 8) * (3 * 4 * 4),
        "aten::scaled_dot_product_attention": 2 * 2 * 8 * 64**3,
        "aten::linear": 2 * 8 * 64 * 10,
    }
    assert counts == want | {"total": sum(want.values())}


def test_the_numpy_backend_is_killed_and_attached_again_under_its_caller(c):
    def step():
        try:
            return (x.mm(x).relu() + 1).tolist()
        except (opd.Unavailable, opd.Unimplemented):
            return "away"

    want = [[1, 1], [5, 1]]
    with attached("numpy_backend.py") as first:
        x = c.tensor([[1.0, -1.0], [2.0, 1.0]], device="numpy")
        assert x.to("bfloat16").mm(x.to("bfloat16")).dtype == "bfloat16"
        for wrong in x.to("float64"), x[0]:
            with pytest.raises(opd.InvalidArgument, match="two matrices"):
                x.mm(wrong)
        with repeating(step) as results:
            goes_on(results)
            assert "away" not in results
            first.kill()
            eventually(lambda: c.stats()["registrations"] == 0)
            with pytest.raises(opd.Unimplemented, match="PrivateUse1"):
                x.relu()
            eventually(lambda: results[-1] == "away")
            with attached("numpy_backend.py") as second:
                eventually(lambda: results[-1] == want)
                second.terminate()
                report = second.communicate(timeout=PATIENCE)[0]
    assert all(result in (want, "away") for result in results)
    assert "still to write: aten::add" in report
    assert "aten::mm" not in report and "aten::relu" not in report
