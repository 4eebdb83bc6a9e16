"""Seeded random dtypes, shapes, numbers and tensors."""

import math
import random
from collections.abc import Sequence

import torch

Number = bool | int | float
Shape = list[int]

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]

# Lengths on each side of the vector widths and of the usual tile sizes.
BORDERS = [n + step for n in (4, 8, 16, 32, 48, 64, 96, 128, 256) for step in (-1, 0, 1)]
MOST_ELEMENTS = {"small": 200, "medium": 6_000, "large": 200_000}


class Draw(random.Random):
    """The source of one case, whose tensors mostly share a dtype and a scale."""

    def __init__(self, seed: str, *, floats: float, extremes: bool) -> None:
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(63))
        self.scale = self.choices(list(MOST_ELEMENTS), [55, 33, 12])[0]
        self.special = self.chance(0.25)
        self.extremes = extremes
        self.dtype = self.any_dtype(floats)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def any_dtype(self, floats: float = 0.5) -> torch.dtype:
        return self.choice([torch.float32, *FLOATS] if self.chance(floats) else INTEGERS)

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
        if self.chance(0.5 if self.dtype.is_floating_point else 0.25):
            return self.choice([0.5, -0.5, 1.0, 2.0, round(self.uniform(-4, 4), 2)])
        return self.randint(-3, 5)

    def tensor(self, shape: Shape, dtype: torch.dtype | None = None) -> torch.Tensor:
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
        return storage.as_strided(shape, strides, offset)

    def elements(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        if dtype == torch.bool:
            return torch.rand(count, generator=self.generator) < self.choice([0.02, 0.5, 0.5])
        if not dtype.is_floating_point:
            limits = torch.iinfo(dtype)
            values = torch.randint(max(limits.min, -9), 10, [count], generator=self.generator)
            return self.sprinkle(values.to(dtype), [limits.min, limits.max] * self.extremes)
        values = torch.randn(count, generator=self.generator, dtype=torch.float64)
        values *= self.choice([0.1, 1, 1, 3, 30 if self.extremes else 1])
        if self.chance(0.2):
            values = values.round()  # for ties, and for exact zeros
        info = torch.finfo(dtype)
        specials = [math.nan, math.inf, -math.inf, 0.0, -0.0, info.tiny / 4, -info.tiny / 4]
        return self.sprinkle(values.to(dtype), specials + [info.max, info.min] * self.extremes)

    def sprinkle(self, values: torch.Tensor, specials: Sequence[Number]) -> torch.Tensor:
        """Puts some of `specials` at random places, if this case is one with special values."""
        if self.special and specials:
            for special in self.choices(specials, k=self.randint(1, 4)):
                count = self.choice([1, 1, len(values) // 16 + 1])
                values[torch.randint(len(values), [count], generator=self.generator)] = special
        return values
