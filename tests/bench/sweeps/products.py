"""Matrix products. Only one side grows, so that the work is in proportion to the elements."""

from collections.abc import Callable

import torch

SIDE = 64


def product(**operands: str) -> Callable[[int], dict[str, torch.Tensor]]:
    """Tensors with a letter for each dimension: "s" is fixed, and any other one grows."""

    def arguments(n: int) -> dict[str, torch.Tensor]:
        lengths = {"s": SIDE, "n": n, "m": max(n // SIDE, 1), "b": max(n // SIDE**2, 1)}
        return {
            name: torch.randn([lengths[letter] for letter in letters])
            for name, letters in operands.items()
        }

    return arguments


ROWS = {
    "addmm": product(self="ms", mat1="ms", mat2="ss"),
    "addmv": product(self="m", mat="ms", vec="s"),
    "baddbmm": product(self="bss", batch1="bss", batch2="bss"),
    "bmm": product(self="bss", mat2="bss"),
    "dot": product(self="n", tensor="n"),
    "linear": product(input="ms", weight="ss", bias="s"),
    "matmul": product(self="ms", other="ss"),
    "mm": product(self="ms", mat2="ss"),
    "mv": product(self="ms", vec="s"),
}
