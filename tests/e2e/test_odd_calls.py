"""Seeded calls to every operator, with arguments of the right types and unlikely values."""

import math
import random
import re

import numpy as np
import pytest

from harness import DTYPES, Code, RpcError, strided, tensor
from support import values

CALLS_PER_OPERATOR = 150
# A call with no tensor at all, such as `cat` of an empty list, reaches no backend.
REFUSALS = (Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED, Code.UNIMPLEMENTED)
EXTREMES = [2**31, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 0.5, -1.5, 1e300, -1e-300, 2.0**63, math.inf, -math.inf, math.nan]
WORDS = {
    "str": ["", "none", "tanh", "floor"],
    "ScalarType": DTYPES,
    "Device": ["cpu", "cpu", "meta"],
    "Layout": ["strided"],
    "MemoryFormat": ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"],
}


class Oddities(random.Random):
    """Within one call, tensors mostly agree, so that some calls get past the checks."""

    def new_call(self):
        self.dtype = self.choice([*DTYPES, "float32", "float32"])
        self.shape = self.small_shape()
        self.meta = self.random() < 0.15

    def small_shape(self):
        side = self.choice([1, 2, 3, 17])
        return [
            self.choice([0, 1, side, side, side]) for _ in range(self.choice([0, 1, 1, 2, 2, 3]))
        ]

    def integer(self):
        return self.choice(EXTREMES) if self.random() < 0.2 else self.randint(-3, 3)

    def number(self):
        return self.choice([self.integer(), self.choice(REALS), self.random() < 0.5])

    def tensor(self):
        dtype = self.dtype if self.random() < 0.85 else self.choice(DTYPES)
        shape = self.shape if self.random() < 0.7 else self.small_shape()
        if self.random() < 0.05:
            return self.number()
        if self.random() < 0.05:
            return tensor([], dtype, shape=self.sample([0, 1 << 20, 1 << 31], 3))
        if self.meta or self.random() < 0.02:
            shape = [self.choice([size, size, 1 << 20, 1 << 31]) for size in shape]
            return {"dtype": dtype, "shape": shape, "device": "meta"}
        # A dimension of one element may have any stride.
        strides = [self.choice([0, 1, 2, 17, 2**62 if size == 1 else 3]) for size in shape]
        size = 2 + sum(max(n - 1, 0) * stride for n, stride in zip(shape, strides, strict=True))
        view = strided(np.zeros(size), shape, strides, 1, dtype)
        return view | {"data": self.randbytes(len(view["data"]))}

    def value(self, type_):
        if type_.endswith("?"):
            return None if self.random() < 0.4 else self.value(type_[:-1])
        if type_.endswith("]"):
            element = type_[: type_.rindex("[")]
            if element.endswith(("int", "Int")) and self.random() < 0.3:
                return self.shape
            return [self.value(element) for _ in range(self.choice([0, 1, 1, 2, 3, 9]))]
        makers = {
            "Tensor": self.tensor,
            "int": self.integer,
            "SymInt": self.integer,
            "Scalar": self.number,
            "float": lambda: self.choice(REALS),
            "bool": lambda: self.random() < 0.5,
        }
        return makers[type_]() if type_ in makers else self.choice(WORDS.get(type_, [None]))


def parameters(schema):
    """The type, the name and the default (or "") of each argument."""
    arguments = schema[schema.index("(") + 1 : schema.rindex(") -> ")]
    return re.findall(r"([\w\[\]?]+) (\w+)(=)?", re.sub(r"\(.*?\)", "", arguments))


@pytest.mark.flags("--max-memory", 32 << 20)
def test_odd_calls_get_a_result_or_an_error_that_names_the_operator(peer):
    succeeded = 0
    operators = peer.ask("ops")
    for op in operators:
        rng = Oddities(op)
        signature = parameters(peer.ask("schema", op=op))
        for _ in range(CALLS_PER_OPERATOR):
            rng.new_call()
            kwargs = {
                name: rng.value(type_)
                for type_, name, default in signature
                if not default or rng.random() < 0.6
            }
            try:
                peer.call(op if "." in op else f"{op}.default", kwargs=kwargs)
                succeeded += 1
            except RpcError as error:
                assert error.code in REFUSALS, kwargs
                assert op in error.message, kwargs
            except OSError:
                pytest.fail(f"no answer to {op} with {kwargs}")
    assert succeeded > len(operators) * CALLS_PER_OPERATOR // 5
    assert values(peer.call("neg", [1])) == [-1]
