"""What the suites of operators share: their options, their daemon, and a workload on both sides."""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from conformance.cases import leaves, map_leaves
from conformance.pytorch import Operator
from harness import Daemon

from .remote import RepeatedCall
from .workloads.rows import Input, Workload

# Of the largest element of the answer.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", action="append", type=int, metavar="N", help="default: 1 and 2")
    add("--cpu-capability", metavar="NAME", help="opd's; avx2 holds PyTorch to that too")


def daemons(options: argparse.Namespace) -> Iterator[tuple[int, str, Daemon]]:
    """For each number of threads, to which PyTorch is set too: that, its name, and a daemon."""
    flags = ["--cpu-capability", options.cpu_capability] if options.cpu_capability else []
    for threads in options.threads or [1, 2]:
        torch.set_num_threads(threads)
        with Daemon("--threads", threads, *flags, opd=options.build / "opd") as daemon:
            yield threads, f"{threads} thread{'s' * (threads > 1)}", daemon


def capability(daemon: Daemon) -> str:
    return str(daemon.connect().ask("info")["cpu_capability"])


def title(label: str, daemon: Daemon) -> str:
    return f"{label}: opd ({capability(daemon)}) and PyTorch {torch.__version__}"


def widen(value: Any) -> Any:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float else value


@contextlib.contextmanager
def both_sides(
    workload: Workload, daemon: Daemon, options: argparse.Namespace
) -> Iterator[tuple[Callable[[], object], RepeatedCall, list[Any]]]:
    """Gives PyTorch's call, opd's, and the arguments. Afterwards it checks opd's answer."""
    torch.manual_seed(0)
    function, keywords = workload.function, workload.keywords
    arguments = map_leaves(lambda a: a.make() if isinstance(a, Input) else a, workload.arguments)
    operator = Operator(workload.op)
    named = (
        dict(zip((a.name for a in operator.schema.arguments), arguments, strict=False)) | keywords
    )

    def first(result: Any) -> torch.Tensor:
        return next(leaves(list(result) if isinstance(result, tuple) else result))

    with RepeatedCall(options.build, daemon, operator, named) as call:
        yield lambda: function(*arguments, **keywords), call, arguments
        call.blocking()
        got = call.result(like=first(function(*arguments, **keywords)))
    want = first(function(*map_leaves(widen, arguments), **keywords))
    if not (got - want).abs().max() <= TOLERANCES[got.dtype] * want.abs().max():
        raise RuntimeError(f"{workload.name}: opd's answer is wrong")
