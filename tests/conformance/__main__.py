"""Compares every operator with PyTorch, alone and under each layer, on seeded random cases,
and then whole models."""

import argparse
import contextlib
import fnmatch
import math
import multiprocessing
import os
import shlex
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from harness import Daemon, Peer, RpcError, build_folder

from . import layers, models, modes, remote
from .cases import MismatchError
from .compare import check_cpu, check_meta, expect, expect_same
from .hint import Values
from .oracle import Answer
from .pytorch import Case, Operator, make_case

CAPABILITIES = ["portable", "avx2", "avx512", "avx512_bf16", "neon"]
LEAST_ACCEPTED = 0.3  # of an operator's cases; below that, it needs a row in hints/
MOST_SHOWN = 3  # failures of one operator
# Each layer's check, and for how many of an operator's cases it gets one.
LAYERS = {
    "vmap": (layers.check_vmap, 10),
    "autocast": (layers.check_autocast, 10),
    "modes": (modes.check_modes, 40),
}
SLOW = ["smollm2", "compiled_distilgpt2", "compiled_resnet50", "compiled_smollm2"]
PARTS = ["kernels", *LAYERS, "models"]


@dataclass
class Target:
    capability: str
    threads: int
    daemon: Daemon
    peer: Peer

    def __str__(self) -> str:
        return f"{self.capability}, {self.threads} thread{'s' * (self.threads > 1)}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    add = parser.add_argument
    add("--opd", type=Path, default=build_folder() / "opd", help="the daemon to test")
    add("--only", action="append", metavar="NAME", help="as in add.out, 'sum*', minilm; repeatable")
    add("--part", action="append", choices=PARTS, help="default: all")
    add("--quick", action="store_true", help="leave out the slowest checks of real models")
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=80, metavar="N", help="per operator (default: %(default)s)")
    add("--case", type=int, metavar="INDEX", help="run this case alone")
    add("--cpu-capability", action="append", choices=CAPABILITIES, help="default: all supported")
    add("--threads", action="append", type=int, metavar="N", help="default: 1 and 2")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="processes")
    options = parser.parse_args()
    options.part = options.part or PARTS
    return options


def start_targets(options: argparse.Namespace, stack: contextlib.ExitStack) -> list[Target]:
    targets: list[Target] = []
    for capability in options.cpu_capability or CAPABILITIES:
        for threads in options.threads or [1, 2]:
            try:
                flags = ["--cpu-capability", capability, "--threads", threads, "--poll-us", 0]
                daemon = stack.enter_context(Daemon(*flags, opd=options.opd))
            except RuntimeError:
                if options.cpu_capability or (capability == CAPABILITIES[-1] and not targets):
                    raise
                break  # this CPU or this build lacks it
            targets.append(Target(capability, threads, daemon, daemon.connect()))
    return targets


def is_selected(name: str, patterns: list[str] | None) -> bool:
    spellings = [name, short := name.removeprefix("aten::"), short.partition(".")[0]]
    return any(fnmatch.filter(spellings, pattern) for pattern in patterns or ["*"])


def check_case(case: Case, answer: Answer, targets: list[Target]) -> None:
    if "can't allocate memory" in (answer.refusal or ""):
        return  # which says nothing of the operator
    where = "Meta"
    try:
        if not answer.refuses_elements:
            with remote.Call(targets[0].peer, case, "meta") as call:
                check_meta(call, answer)
        first_results: dict[str, list[torch.Tensor]] = {}
        for target in targets:
            where = str(target)
            with remote.Call(target.peer, case, "cpu") as call:
                results = check_cpu(call, answer, aliasing=target is targets[-1])
            first = first_results.setdefault(target.capability, results)
            if first is not results and case.operator.hint.values != Values.UNSPECIFIED:
                for got, want in zip(results, first, strict=True):
                    expect_same("the result beside that of another thread count", got, want)
    except MismatchError as mismatch:
        raise MismatchError(f"on {where}: {mismatch}") from None


class Run:
    def __init__(self, options: argparse.Namespace, targets: list[Target]) -> None:
        self.options = options
        self.targets = targets
        self.passed = 0
        self.failed = 0

    def rerun(self, operator: Operator, part: str, index: int) -> str:
        words = ["--only", operator.name, "--seed", str(self.options.seed), "--case", str(index)]
        return f"./dev conformance --part {part} {shlex.join(words)}"

    def check_cases(self, operator: Operator) -> int:
        """Returns how many of them PyTorch accepted."""
        options, accepted, failed_before = self.options, 0, self.failed
        for index in range(options.cases) if options.case is None else [options.case]:
            case = make_case(operator, options.seed, index)
            answer = Answer(case)
            accepted += answer.refusal is None
            try:
                check_case(case, answer, self.targets)
                self.passed += 1
            except (MismatchError, OSError) as failure:
                self.failed += 1
                fatal = isinstance(failure, OSError)
                if fatal or self.failed - failed_before <= MOST_SHOWN:
                    print(f"FAIL {operator.name}({case})\n  {failure}")
                    print(f"  rerun: {self.rerun(operator, 'kernels', index)}", flush=True)
                if fatal:
                    raise
        if self.failed - failed_before > MOST_SHOWN:
            print(f"FAIL {operator.name}: {self.failed - failed_before - MOST_SHOWN} more cases")
        return accepted

    def attempt(self, name: str, check: Callable[[], None], rerun: str = "") -> None:
        try:
            check()
            self.passed += 1
        except (MismatchError, RpcError) as mismatch:
            self.failed += 1
            print(f"FAIL {name}: {mismatch}" + (rerun and f"\n  rerun: {rerun}"), flush=True)

    def check_layer(self, operator: Operator, part: str) -> None:
        options, (check, share) = self.options, LAYERS[part]
        count = math.ceil(options.cases / share)
        for index in range(count) if options.case is None else [options.case]:
            one = partial(check, self.targets[-1].peer, operator, options.seed, index)
            self.attempt(f"{operator.name} under {part}", one, self.rerun(operator, part, index))

    def check_rest(self, operator: Operator) -> None:
        peer = self.targets[0].peer
        expect("schema", remote.schema(peer, operator.name), str(operator.schema))
        layers.check_autocast_list(peer, operator)
        expect("handles left", sum(remote.live_handles(t.peer) for t in self.targets), 0)

    def check_operator(self, name: str) -> None:
        operator, options = Operator(name), self.options
        if "kernels" in options.part:
            accepted = self.check_cases(operator)
            if options.case is None and accepted < LEAST_ACCEPTED * options.cases:
                self.failed += 1
                print(f"FAIL {name}: only {accepted} cases were valid calls; give it a hint")
        for part in LAYERS:
            if part in options.part:
                self.check_layer(operator, part)
        self.attempt(name, partial(self.check_rest, operator))


def check_share(options: argparse.Namespace, job: int) -> tuple[int, int]:
    """Checks every `options.jobs`th operator on daemons of its own. Gives passes and failures."""
    torch.set_num_threads(1)  # its idle workers would spin on the daemons' cores
    warnings.simplefilter("ignore", UserWarning)  # such as that an `out` was resized
    with contextlib.ExitStack() as stack:
        run = Run(options, start_targets(options, stack))
        listed = remote.operators(run.targets[0].peer)
        names = [name for name in listed if is_selected(name, options.only)]
        if names and job == 0:
            targets = "; ".join(map(str, run.targets))
            print(f"{len(names)} operators, on Meta and on: {targets}", flush=True)
            if "modes" in options.part:
                run.attempt("modes", partial(modes.check_programs, run.targets[-1].peer))
        for name in names[job :: options.jobs]:
            run.check_operator(name)
    sys.stdout.flush()
    return run.passed, run.failed


def main() -> int:
    options = parse_options()
    tasks: list[Callable[[], tuple[int, int]]] = []
    if options.part != ["models"]:
        tasks += [partial(check_share, options, job) for job in range(options.jobs)]
    if "models" in options.part:
        names = [name for name in models.checks() if is_selected(name, options.only)]
        if options.quick:
            print("left out by --quick:", *SLOW, flush=True)
            names = [name for name in names if name not in SLOW]
        tasks += [partial(models.run, options.opd, options.seed, name) for name in names]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        counts = [future.result() for future in [pool.submit(task) for task in tasks]]
    passed, failed = (sum(count[i] for count in counts) for i in range(2))
    if not passed + failed:
        sys.exit("conformance: no operator or model is selected")
    print(f"conformance: {passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
