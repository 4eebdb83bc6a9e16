"""Every operator against PyTorch, at two sizes ten times apart."""

import argparse
from typing import Any

import torch

from conformance.cases import map_leaves
from conformance.pytorch import REFUSALS, Operator
from harness import Daemon

from . import contest
from .remote import RepeatedCall
from .report import Report, duration
from .sweeps import SWEEPS
from .timing import interleave, median_time

SIZES = 100_000, 1_000_000
WIDTH = 250
LEAST_RATIO = 0.33
MOST_GROWTH = 2  # times the work's, or PyTorch's if that is more: the larger size may leave a cache


def add_options(parser: argparse.ArgumentParser) -> None:
    contest.add_options(parser)
    parser.set_defaults(rounds=3)
    parser.add_argument("--dtype", default="float32", help="in place of float32, where PyTorch can")


def has_own_body(operator: Operator, names: set[str]) -> bool:
    """An in-place or out= form runs the code of its functional one."""
    base = operator.name.partition(".")[0].removesuffix("_")
    return not operator.written or base not in names


def make_arguments(operator: Operator, n: int, dtype: torch.dtype) -> dict[str, Any]:
    torch.manual_seed(0)
    short = operator.name.removeprefix("aten::")
    base = short.partition(".")[0]
    row = SWEEPS.get(short) or SWEEPS.get(base) or SWEEPS.get(base.removesuffix("_"))
    given = row(n) if row else {}
    arguments = {}
    for parameter in operator.schema.arguments:
        name, kind = parameter.name, str(parameter.real_type)
        if name in given:
            arguments[name] = given[name]
        elif kind == "Tensor":
            arguments[name] = torch.rand(n // WIDTH, WIDTH) * 0.9 + 0.05
        elif not parameter.has_default_value():
            number = True if dtype == torch.bool else 2
            guesses = {"number": number, "int": 1, "List[int]": [1], "float": 0.5, "bool": False}
            arguments[name] = guesses.get(kind[9:-1] if kind.startswith("Optional[") else kind)

    def cast(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dtype != torch.float32:
            return value
        return value.to(dtype) if dtype.is_floating_point else (value * 100).to(dtype)

    return dict(map_leaves(cast, arguments))


def accepted_arguments(operator: Operator, n: int, dtype: torch.dtype) -> dict[str, Any]:
    for candidate in dtype, torch.float32, torch.int32:
        arguments = make_arguments(operator, n, candidate)
        try:
            operator.run(arguments)
        except REFUSALS as error:
            refusal = str(error).partition("\n")[0]
        else:
            return arguments
    raise RuntimeError(f"it needs a row in sweeps/, since PyTorch says: {refusal}")


def measure(
    operator: Operator, n: int, daemon: Daemon, options: argparse.Namespace
) -> dict[str, float]:
    arguments = accepted_arguments(operator, n, getattr(torch, options.dtype))
    positional, keywords = operator.split(arguments)
    function = operator.function._op
    with RepeatedCall(options.build, daemon, operator, arguments) as call:
        turns = {
            "torch": lambda: median_time(lambda: function(*positional, **keywords)),
            "opd": lambda: median_time(call.blocking),
        }
        return interleave(turns, options.rounds)


def sweep(label: str, daemon: Daemon, options: argparse.Namespace, report: Report) -> None:
    names = [name for name in daemon.connect().ask("ops") if name.startswith("aten::")]
    operators = [Operator(name) for name in names if report.wants(name.removeprefix("aten::"))]
    functional = {name.partition(".")[0] for name in names if not Operator(name).written}
    headings = (f"{what} at {n:,}" for n in SIZES for what in ("opd", "Speed-up"))
    report.table(contest.title(label, daemon), "Operator", *headings, "Growth", first_width=44)
    ratios, growths, failures = {}, {}, []
    for operator in operators:
        name = operator.name.removeprefix("aten::")
        if not has_own_body(operator, functional):
            continue
        try:
            small, large = both = [measure(operator, n, daemon, options) for n in SIZES]
        except RuntimeError as error:
            failures.append(name)
            print(f"{name}: {error}")
            continue
        growth = {side: large[side] / small[side] for side in small}
        ratios[name] = min(times["torch"] / times["opd"] for times in both)
        growths[name] = growth["opd"] / max(growth["torch"], SIZES[1] / SIZES[0])
        cells = (c for t in both for c in (duration(t["opd"]), f"{t['torch'] / t['opd']:.2f}x"))
        report.row(name, *cells, f"{growth['opd']:.1f}x")
    report.target(f"{label}: every operator runs", f"{len(failures)} don't", met=not failures)
    if ratios:
        lowest, name = min((ratio, name) for name, ratio in ratios.items())
        wanted = f"{label}: none of {len(ratios)} under {LEAST_RATIO}x (lowest: {name})"
        report.target(wanted, f"{lowest:.2f}x", met=lowest >= LEAST_RATIO)
        most, name = max((growth, name) for name, growth in growths.items())
        wanted = f"{label}: time grows within {MOST_GROWTH}x of the work (most: {name})"
        report.target(wanted, f"{most:.2f}x", met=most <= MOST_GROWTH)


def run(options: argparse.Namespace, report: Report) -> None:
    for _, label, daemon in contest.daemons(options):
        with torch.inference_mode():
            sweep(label, daemon, options, report)
