"""What a program costs apart from its kernels: an instruction, memory, and a new process."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
import timeit
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from transformers.utils import cached_file

import opd
from harness import Daemon

from ..report import Report, duration, megabytes
from ..timing import interleave, median_time, process_bytes
from .cases import ROOT, THREADS, check, load
from .ours import model_file

INSTRUCTIONS, MOST_OF_TORCH_ADD = 1000, 0.25
PROCESSES, LEAST_SMALLER, LEAST_FASTER_START = 8, 5, 20

SENTENCES = ["A cat sleeps on the sofa.", "The kitten is having a nap."]
TOKENS = [101, *range(2000, 2030), 102]
# Each takes token ids, prints their embedding, and stays until its input ends.
IN_TORCH = f"""
import sys, torch, zoo
torch.set_num_threads({THREADS})
ids = torch.tensor([list(map(int, sys.argv[1:]))])
with torch.inference_mode():
    model = zoo.MODELS["minilm"]()
    print(*model(ids, torch.ones_like(ids))[0].tolist(), flush=True)
sys.stdin.read()
"""
IN_OPD = """
import sys, numpy, opd
ids = numpy.array([sys.argv[1:]], "int64")
with opd.connect() as client:
    print(*client.program("minilm")(ids, numpy.ones_like(ids)).tolist()[0], flush=True)
    sys.stdin.read()
"""


def instruction(options: argparse.Namespace, report: Report) -> None:
    adds = (f"%x{i + 1} = call aten::add.Tensor(%x{i}, %y)" for i in range(INSTRUCTIONS))
    text = "\n".join(["program(Tensor x0, Tensor y) -> Tensor", *adds, f"return %x{INSTRUCTIONS}"])
    x = torch.arange(4.0)
    in_torch = timeit.Timer("add(x, x)", globals={"add": torch.add, "x": x})
    with Daemon(opd=options.build / "opd") as daemon, opd.connect(daemon.socket) as client:
        program = partial(client.load(text), client.tensor(x), client.tensor(x))
        check("the sum", torch.from_dlpack(program()), (INSTRUCTIONS + 1) * x)
        calls = {"torch": partial(in_torch.timeit, INSTRUCTIONS), "opd": program}
        turns = {side: partial(median_time, call) for side, call in calls.items()}
        with torch.inference_mode():
            times = interleave(turns, options.rounds)
    ratio = times["opd"] / times["torch"]
    each = (duration(seconds / INSTRUCTIONS) for seconds in times.values())
    report.row("an add of 4 elements", *each, f"{ratio:.2f}x")
    wanted = f"an instruction within {MOST_OF_TORCH_ADD}x of torch.add"
    report.target(wanted, f"{ratio:.2f}x", met=ratio <= MOST_OF_TORCH_ADD)


@dataclass
class User:
    """A program that uses MiniLM, and the numbers on the first line that it should print."""

    command: list[str | Path]
    want: torch.Tensor


def embedder(*command: str | Path) -> User:
    ids = torch.tensor([TOKENS])
    return User([*command, *map(str, TOKENS)], load("minilm")(ids, torch.ones_like(ids))[0])


def go_example(build: Path) -> User:
    """It starts from text, and prints cosines."""
    model = load("minilm")
    tokens = model.tokenizer()(SENTENCES, padding=True, return_tensors="pt")
    vectors = model(tokens.input_ids, tokens.attention_mask)
    vocabulary = cached_file(model.repository, "vocab.txt")
    return User([build / "examples/similarity", vocabulary, *SENTENCES], vectors @ vectors[0])


@contextlib.contextmanager
def answered(user: User, count: int, daemon: Daemon) -> Iterator[list[int]]:
    """Gives the ids of `count` new processes, once all have answered."""
    environment = os.environ | {
        "OPD_SOCKET": str(daemon.socket),
        "PYTHONPATH": f"{ROOT}/tests:{ROOT}/client/python/src",
        "HF_HUB_OFFLINE": "1",  # or PyTorch's side would wait for the network
    }
    pipe = subprocess.PIPE
    start = partial(subprocess.Popen, stdin=pipe, stdout=pipe, env=environment, text=True)
    with contextlib.ExitStack() as held:
        processes = [held.enter_context(start(user.command)) for _ in range(count)]
        lines = [process.stdout.readline() for process in processes if process.stdout]
        yield [process.pid for process in processes]
    for line in lines:
        numbers = line.partition('"')[0].split()
        check(str(user.command[0]), torch.tensor(list(map(float, numbers))), user.want)


@contextlib.contextmanager
def daemon_with_minilm(build: Path) -> Iterator[Daemon]:
    with Daemon("--threads", THREADS, opd=build / "opd") as daemon:
        with opd.connect(daemon.socket) as client:
            client.publish("minilm", model_file("minilm", client))
        yield daemon


def report_fraction(report: Report, row: str, cells: list[str], ratio: float, least: int) -> None:
    report.row(row, *cells, f"1/{ratio:.1f}")
    report.target(f"{row} within 1/{least} of PyTorch's", f"1/{ratio:.1f}", met=ratio >= least)


def memory(options: argparse.Namespace, report: Report) -> None:
    def total(script: str, *others: int) -> int:
        with answered(embedder(sys.executable, "-c", script), PROCESSES, daemon) as pids:
            return sum(process_bytes(pid, "Pss", "smaps_rollup") for pid in (*pids, *others))

    with daemon_with_minilm(options.build) as daemon:
        theirs, ours = total(IN_TORCH), total(IN_OPD, daemon.process.pid)
    cells = [megabytes(theirs), megabytes(ours)]
    report_fraction(report, f"memory of {PROCESSES} processes", cells, theirs / ours, LEAST_SMALLER)


def start_up(options: argparse.Namespace, report: Report) -> None:
    def turn(user: User) -> float:
        start = time.perf_counter()
        with answered(user, 1, daemon):
            return time.perf_counter() - start

    users = {
        "PyTorch": embedder(sys.executable, "-c", IN_TORCH),
        "C": embedder(options.build / "examples/embed"),
        "Go": go_example(options.build),
    }
    with daemon_with_minilm(options.build) as daemon:
        turns = {name: partial(turn, user) for name, user in users.items()}
        times = interleave(turns, min(options.rounds, 3))
    theirs = times.pop("PyTorch")
    for language, ours in times.items():
        row, cells = f"first embedding from {language}", [duration(theirs), duration(ours)]
        report_fraction(report, row, cells, theirs / ours, LEAST_FASTER_START)


ROWS = {"instruction": instruction, "memory": memory, "start-up": start_up}
