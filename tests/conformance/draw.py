"""Seeded random dtypes, shapes, numbers and tensors."""

import math
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .tensor import DType, Tensor, is_float

Number = bool | int | float
Shape = list[int]
Reference = Callable[[str, dict[str, Any]], list[Tensor]]
"""Runs an operator on those of the arguments that it takes. Gives no tensors if it refuses."""

FLOATS = [DType.float32, DType.float64, DType.float16, DType.bfloat16]
INTEGERS = [DType.int64, DType.int32, DType.int16, DType.int8, DType.uint8, DType.bool]
# The least normal number and the greatest finite one.
FLOAT_RANGES = {
    DType.float16: (2.0**-14, 65504.0),
    DType.bfloat16: (2.0**-126, (2 - 2.0**-7) * 2.0**127),
    DType.float32: (2.0**-126, (2 - 2.0**-23) * 2.0**127),
    DType.float64: (sys.float_info.min, sys.float_info.max),
}

# Lengths on each side of the vector widths and of the usual tile sizes.
BORDERS = [n + step for n in (4, 8, 16, 32, 48, 64, 96, 128, 256) for step in (-1, 0, 1)]
MOST_ELEMENTS = {"small": 200, "medium": 6_000, "large": 200_000}


class Draw(random.Random):
    """The source of one case, whose tensors mostly share a dtype and a scale."""

    def __init__(self, seed: str, reference: Reference, *, floats: float, extremes: bool) -> None:
        super().__init__(seed)
        self.generator = np.random.default_rng(self.getrandbits(63))
        self.reference = reference
        self.scale = self.choices(list(MOST_ELEMENTS), [55, 33, 12])[0]
        self.special = self.chance(0.25)
        self.extremes = extremes
        self.dtype = self.any_dtype(floats)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def any_dtype(self, floats: float = 0.5) -> DType:
        return self.choice([DType.float32, *FLOATS] if self.chance(floats) else INTEGERS)

    def length(self, most: int = 1 << 30) -> int:
        if self.chance(0.03):
            return 0
        if self.scale == "small" or most < 8 or self.chance(0.2):
            return self.randint(1, min(max(most, 1), 6))
        if self.scale == "large":
            return self.randint(min(most, 600) // 4, min(most, 600))
        return self.choice([n for n in BORDERS if n <= most])

    def shape(self, rank: int | None = None) -> Shape:
        if rank is None:
            rank = self.choices(range(6), [1, 4, 6, 4, 3, 1])[0]
        shape: Shape = []
        for axis in range(rank):
            room = MOST_ELEMENTS[self.scale] // math.prod(max(n, 1) for n in shape)
            fills = self.scale == "large" and axis == rank - 1
            shape.append(self.randint(room // 2 + 1, room + 1) if fills else self.length(room))
        self.shuffle(shape)
        return shape

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if self.chance(0.55):
            return shape
        return [1 if self.chance(0.3) else n for n in shape[self.randint(0, len(shape)) :]]

    def dim(self, rank: int) -> int:
        return self.randrange(-max(rank, 1), max(rank, 1))

    def dims(self, rank: int, count: int | None = None) -> list[int]:
        """Distinct dimensions, some of them counted from the end."""
        chosen = self.sample(range(rank), self.randint(0, rank) if count is None else count)
        return [dim - rank if self.chance(0.3) else dim for dim in chosen]

    def number(self) -> Number:
        if self.special and self.extremes and self.chance(0.3):
            return self.choice([math.nan, math.inf, -math.inf, -0.0, 300, -129, 2**40, 1e10])
        if self.chance(0.1):
            return self.chance(0.5)
        if self.chance(0.5 if is_float(self.dtype) else 0.25):
            return self.choice([0.5, -0.5, 1.0, 2.0, round(self.uniform(-4, 4), 2)])
        return self.randint(-3, 5)

    def tensor(self, shape: Shape, dtype: DType | None = None) -> Tensor:
        """A view of its own storage: contiguous, or permuted, stepped, offset and expanded."""
        order = list(range(len(shape)))
        plain = self.chance(0.45)
        if not plain and self.chance(0.6):
            self.shuffle(order)
        strides, extent = [0] * len(shape), 1
        for axis in reversed(order):
            if not plain and self.chance(0.1):
                continue
            if not plain and self.chance(0.2):
                extent += extent if self.chance(0.5) else self.randint(1, 3)
            strides[axis] = extent
            extent *= max(shape[axis], 1)
        offset = 0 if plain else self.choice([0, 0, 1, 5])
        storage = self.elements(offset + extent, dtype or self.dtype)
        return storage.view(shape, strides, offset)

    def elements(self, count: int, dtype: DType) -> Tensor:
        if dtype == DType.bool:
            return Tensor.of(self.generator.random(count) < self.choice([0.02, 0.5, 0.5]), dtype)
        if not is_float(dtype):
            limits = np.iinfo(dtype.value)
            whole = self.generator.integers(max(limits.min, -9), 10, count)
            return Tensor.of(self.sprinkle(whole, [limits.min, limits.max] * self.extremes), dtype)
        values = self.generator.standard_normal(count)
        values *= self.choice([0.1, 1, 1, 3, 30 if self.extremes else 1])
        if self.chance(0.2):
            values = values.round()  # for ties, and for exact zeros
        tiny, most = FLOAT_RANGES[dtype]
        specials = [math.nan, math.inf, -math.inf, 0.0, -0.0, tiny / 4, -tiny / 4]
        return Tensor.of(self.sprinkle(values, specials + [most, -most] * self.extremes), dtype)

    def sprinkle(self, values: NDArray[Any], specials: Sequence[Number]) -> NDArray[Any]:
        """Puts some of `specials` at random places, if this case is one with special values."""
        if self.special and specials and len(values):
            for special in self.choices(specials, k=self.randint(1, 4)):
                count = self.choice([1, 1, len(values) // 16 + 1])
                values[self.generator.integers(len(values), size=count)] = special
        return values
