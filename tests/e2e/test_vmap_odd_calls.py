"""The built-in batching rules, given unlikely arguments or unlikely answers to their own calls."""

import contextlib
import itertools
import os

import numpy as np
import pytest

from harness import Code, RpcError, tensor
from support import GO_ON, refused
from test_odd_calls import REFUSALS, Oddities, parameters
from test_vmap import Vmap

CASES = int(os.environ.get("OPD_CASES", "8"))


class OddBatches(Oddities):
    """Most tensors are batched at `level`, and some have nearly as many dimensions as fit."""

    def small_shape(self):
        shape = super().small_shape()
        return [1] * (self.choice([14, 15, 16]) - len(shape)) + shape if self.is_deep else shape

    def new_batch(self, level, size):
        self.level, self.size, self.is_deep = level, size, self.random() < 0.15
        self.new_call()

    def tensor(self):
        sample = super().tensor()
        if not isinstance(sample, dict) or self.random() < 0.3:
            return sample
        dim = self.randint(0, len(sample["shape"]))
        sample["shape"] = [*sample["shape"][:dim], self.size, *sample["shape"][dim:]]
        if "strides" in sample:
            sample["strides"] = [*sample["strides"][:dim], 0, *sample["strides"][dim:]]
        return self.level.wrap(sample, dim) if len(sample["shape"]) <= 16 else 1


@pytest.mark.flags("--max-memory", 32 << 20)
def test_odd_calls_under_vmap_get_a_result_or_an_error(peer):
    fields = {"fallback": False, "randomness": "different"}
    levels = {size: Vmap(peer, size, **fields) for size in [0, 1, 2, 3, 2**62]}
    succeeded = 0
    operators = [op for op in peer.ask("ops") if op.startswith("aten::")]
    for op in operators:
        rng = OddBatches(op)
        signature = parameters(peer.ask("schema", op=op))
        for _ in range(CASES):
            size = rng.choice(list(levels))
            rng.new_batch(levels[size], size)
            kwargs = None
            try:
                kwargs = {
                    name: rng.value(type_)
                    for type_, name, default in signature
                    if not default or rng.random() < 0.6
                }
                name = op if "." in op else f"{op}.default"
                peer.call(name, kwargs=kwargs, levels=levels[size].levels, keep=True)
                succeeded += 1
            except RpcError as error:
                assert error.code in REFUSALS, (op, kwargs, error.message)
            except OSError:
                pytest.fail(f"no answer to {op} with {kwargs}")
    assert succeeded > len(operators) * CASES // 20


def ones(*shape):
    return np.ones(shape, np.float32)


# An array is batched along its last dimension.
CALLS = [
    ["add.Tensor", ones(3, 2), ones(3, 3, 2)],
    ["sum", ones(3, 2)],
    ["prod", ones(3, 3, 2)],
    ["addmv", ones(3, 2), tensor(ones(3, 3)), ones(3, 2)],
    ["linear", ones(3, 3, 3, 2), ones(3, 3, 2), ones(3, 2)],
    ["layer_norm", ones(3, 2), [3], ones(3, 2), ones(3, 2)],
    ["conv1d", ones(1, 3, 2), ones(1, 1, 2, 2)],
    ["batch_norm", ones(3, 1, 2), None, None, ones(1, 2), ones(1, 2), True, 0.1, 1e-5, False],
    ["addmm", ones(2), ones(3, 3, 2), ones(3, 3, 2)],
    ["gather", ones(3, 2), 0, np.zeros((3, 2), np.int64)],
    ["index_select", ones(3, 2), 0, np.zeros(2, np.int64)],
]
ANSWERS = [None, *(tensor(ones(*shape)) for shape in [(), (2,), (2, 2), (2, *[1] * 15)])]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0])
def test_a_rule_survives_any_answer_to_any_of_its_calls(peer, call):
    def handler(_):
        return [answer] if next(numbers) == wrong else GO_ON

    peer.ask("create_mode", name="odd")
    peer.register(handler, key="Python", mode="odd")
    v = Vmap(peer, fallback=False, randomness="different")
    args = [v.wrap(x, -1) if isinstance(x, np.ndarray) else x for x in call]
    numbers, wrong, answer = itertools.count(), None, None
    v.call(*args, modes=["odd"])
    for wrong, answer in itertools.product(range(next(numbers)), ANSWERS):  # noqa: B007
        numbers = itertools.count()
        with contextlib.suppress(RpcError):
            v.call(*args, modes=["odd"])
    numbers, wrong, answer = itertools.count(), 0, ANSWERS[1]
    with refused(Code.INVALID_ARGUMENT, "gave shape []"):
        v.call(*args, modes=["odd"])
