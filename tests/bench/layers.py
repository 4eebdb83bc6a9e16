"""Layers: what they cost calls that don't use them, vmap, and a backend's CPU fallback."""

import argparse
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

import opd
from conformance.pytorch import Operator
from harness import Daemon

from . import contest
from .remote import RepeatedCall
from .report import Report, duration
from .timing import Turn, interleave, median_time

IDLE_LAYERS, MOST_OF_NONE = 10, 1.03
MOST_OF_CPU = 1.2
# A few percent is less than one turn's noise, so the small calls take many more turns.
CALLS_IN_A_ROW, TURNS_PER_ROUND = 100, 8

SAMPLES = 1024
JUDGED, SMALL = (256, 512, 128), (32, 64, 16)
LEAST_OF_LOOP, MOST_OF_BY_HAND = 20, 1.1


def add_options(parser: argparse.ArgumentParser) -> None:
    contest.add_options(parser)
    parser.epilog = "The rows are 'idle layers', 'CPU fallback' and 'vmap SIZES'."


@contextlib.contextmanager
def small_add(build: Path, daemon: Daemon, device: str = "cpu") -> Iterator[Turn]:
    """A turn of `add` on 4 elements. Afterwards it checks the sum."""
    x, y = torch.rand(4), torch.rand(4)
    with RepeatedCall(
        build, daemon, Operator("add.Tensor"), {"self": x, "other": y}, device
    ) as add:
        yield lambda: median_time(partial(add.many, CALLS_IN_A_ROW)) / CALLS_IN_A_ROW
        if not torch.equal(add.result(like=x), x + y):
            raise RuntimeError("add: opd's answer is wrong")


class Bystander(opd.Mode):
    def dispatch(self, frame: opd.Frame) -> Any:
        raise RuntimeError("a layer that nobody asked for has run")


@contextlib.contextmanager
def idle_layers(other: opd.Client) -> Iterator[None]:
    """All of them bear on `add`, and would fail it."""
    with contextlib.ExitStack() as held:
        for i in range(IDLE_LAYERS):
            mode = Bystander(other)
            held.enter_context(other.create_key(f"key{i}"))
            held.enter_context(other.fallback(f"key{i}", mode.dispatch))
            held.enter_context(mode.host(f"mode{i}"))
            held.enter_context(other.batch_rule("add.Tensor", mode.dispatch, override=True))
        yield


def compare_small_calls(options: argparse.Namespace, report: Report) -> None:
    def compare(row: str, wanted: str, most: float, turn: Turn) -> None:
        times = interleave({"plain": plain, "layers": turn}, TURNS_PER_ROUND * options.rounds)
        ratio = times["layers"] / times["plain"]
        report.row(row, *map(duration, times.values()), f"{ratio:.3f}x")
        report.target(
            f"{wanted} within {most}x of a plain call", f"{ratio:.3f}x", met=ratio <= most
        )

    def among_idle_layers() -> float:
        with idle_layers(other):
            return plain()

    report.table("A blocking add of 4 elements, from C", "With", "Plain", "With it", "Ratio")
    with (
        Daemon(opd=options.build / "opd") as daemon,
        opd.connect(daemon.socket) as other,
        small_add(options.build, daemon) as plain,
    ):
        if report.wants("idle layers"):
            row = f"{IDLE_LAYERS} idle keys, modes and rules"
            compare(row, "a call that uses no layer", MOST_OF_NONE, among_idle_layers)
        if report.wants("CPU fallback"):
            other.cpu_fallback("PrivateUse1")
            with small_add(options.build, daemon, "privateuse1") as on_backend:
                compare("a backend's CPU fallback", "the CPU fallback", MOST_OF_CPU, on_backend)


def mlp(linear: Callable[..., Any], relu: Callable[..., Any], weights: list[Any], x: Any) -> Any:
    return linear(relu(linear(x, *weights[:2])), *weights[2:])


def time_mlp(sizes: tuple[int, ...], c: opd.Client, rounds: int) -> dict[str, float]:
    torch.manual_seed(0)
    x = torch.randn(SAMPLES, sizes[0])
    shapes = [shape for n, m in itertools.pairwise(sizes) for shape in ((m, n), (m,))]
    weights = [torch.randn(shape) for shape in shapes]
    theirs = partial(mlp, torch.nn.functional.linear, torch.relu, weights)
    ours = partial(mlp, c.ops.aten.linear, c.ops.aten.relu, [c.tensor(w) for w in weights])
    held, want = c.tensor(x), theirs(x)

    def turn(function: Callable[[Any], Any]) -> float:
        if not (torch.from_dlpack(function(held)) - want).abs().max() <= 1e-4 * want.abs().max():
            raise RuntimeError("the MLP: opd's answer is wrong")
        return median_time(partial(function, held))

    def without_rules() -> float:
        with (
            c.fallthrough("linear", "BatchRule", override=True),
            c.fallthrough("relu", "BatchRule", override=True),
        ):
            return turn(opd.vmap(ours))

    turns: dict[str, Turn] = {
        "loop": without_rules,
        "by hand": partial(turn, ours),
        "torch": partial(median_time, partial(torch.vmap(theirs), x)),
        "vmap": partial(turn, opd.vmap(ours, fallback=False)),
    }
    with torch.inference_mode():
        return interleave(turns, rounds)


def name_of(sizes: tuple[int, ...]) -> str:
    return "-".join(map(str, sizes))


def compare_vmap(
    models: Sequence[tuple[int, ...]], options: argparse.Namespace, report: Report
) -> None:
    headings = "Slow fallback", "By hand", "torch.vmap", "opd.vmap"
    ratios = "Fallback/vmap", "vmap/hand", "vmap/torch"
    report.table(f"An MLP over {SAMPLES} samples", "Widths", *headings, *ratios, first_width=22)
    for _, label, daemon in contest.daemons(options):
        for sizes in models:
            with opd.connect(daemon.socket) as c:
                times = time_mlp(sizes, c, options.rounds)
            gain = times["loop"] / times["vmap"]
            of_hand, of_torch = times["vmap"] / times["by hand"], times["vmap"] / times["torch"]
            row = f"{name_of(sizes)}, {label}"
            figures = (f"{ratio:.2f}x" for ratio in (gain, of_hand, of_torch))
            report.row(row, *map(duration, times.values()), *figures)
            for wanted, ratio, met in [
                (f"at least {LEAST_OF_LOOP}x the slow fallback", gain, gain >= LEAST_OF_LOOP),
                (f"within {MOST_OF_BY_HAND}x of by hand", of_hand, of_hand <= MOST_OF_BY_HAND),
                ("no slower than torch.vmap", of_torch, of_torch <= 1),
            ]:
                if sizes == JUDGED:
                    report.target(f"vmap {row}: {wanted}", f"{ratio:.2f}x", met=met)


def run(options: argparse.Namespace, report: Report) -> None:
    if report.wants("idle layers") or report.wants("CPU fallback"):
        compare_small_calls(options, report)
    if models := [sizes for sizes in (JUDGED, SMALL) if report.wants(f"vmap {name_of(sizes)}")]:
        compare_vmap(models, options, report)
