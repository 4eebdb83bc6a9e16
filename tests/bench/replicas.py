"""Two one-thread replicas behind HAProxy against one, on a compute-bound model."""

import argparse
import os
import sys
import time
from functools import partial

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before numpy is loaded: the cores are the replicas'

import numpy as np

from harness.replicas import Replicas, load

from .report import Report
from .timing import interleave

ROWS, WIDTH, LAYERS = 64, 512, 16
IN_FLIGHT, TURN_SECONDS, TARGET = 8, 2.5, 1.6


def perceptron() -> str:
    """Its input is one row, so that a call is much arithmetic and few bytes."""
    lines = ["program(Tensor x) -> Tensor", '%w = weight "w"']
    lines += [f"%rows = call aten::slice.Tensor(%w, 0, 0, {ROWS})"]
    lines += ["%h0 = call aten::add.Tensor(%rows, %x)"]
    for n in range(LAYERS):
        lines += [f"%p{n} = call aten::linear(%h{n}, %w)", f"%h{n + 1} = call aten::tanh(%p{n})"]
    return "\n".join([*lines, f"%y = call aten::sum.dim_IntList(%h{LAYERS}, [0])", "return %y\n"])


def measure(rounds: int) -> dict[str, float]:
    """Unary calls a second, all from one connection."""
    random = np.random.default_rng(0)
    w = (random.standard_normal((WIDTH, WIDTH)) / WIDTH**0.5).astype(np.float32)
    x = random.standard_normal(WIDTH).astype(np.float32)
    hidden = w[:ROWS] + x
    for _ in range(LAYERS):
        hidden = np.tanh(hidden @ w.T)

    with Replicas(program=perceptron(), w=w) as replicas:
        caller = replicas.caller()
        first = caller.model(x)
        np.testing.assert_allclose(first, hidden.sum(0), atol=1e-2)

        def turn(count: int) -> float:
            if count == 1:
                replicas.daemons[1].stop()
            else:
                replicas.rejoin(1)
            began = time.perf_counter()
            with load([lambda: np.array_equal(caller.model(x), first)] * IN_FLIGHT) as outcomes:
                time.sleep(TURN_SECONDS)
            # Up to the last answer, since calls that share a thread end in bursts.
            rate = outcomes().total() / (time.perf_counter() - began)
            if set(outcomes()) != {"right"}:
                sys.exit(f"bench: calls failed: {dict(outcomes())}")
            return rate

        return interleave({"one": partial(turn, 1), "two": partial(turn, 2)}, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench replicas", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=5, help="turns for each side (default: %(default)s)")
    add("--strict", action="store_true", help="exit with 1 if the target is missed")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds: expected a number above 0")
    rates = measure(options.rounds)
    ratio = rates["two"] / rates["one"]
    report = Report(None)
    report.table("Replicas behind HAProxy, in calls a second", "Model", "One", "Two", "Ratio")
    model = f"{LAYERS} layers of {WIDTH}, {ROWS} rows, fp32"
    report.row(model, f"{rates['one']:.1f}", f"{rates['two']:.1f}", f"{ratio:.2f}x")
    report.target(f"Two replicas: at least {TARGET}x one", f"{ratio:.2f}x", met=ratio >= TARGET)
    return 0 if report.print_targets() or not options.strict else 1


if __name__ == "__main__":
    sys.exit(main())
