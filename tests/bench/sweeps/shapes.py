"""Views, factories, copies and random operators."""

from typing import Any

import torch

WIDTH = 250


def matrix(n: int) -> torch.Tensor:
    return torch.rand(n // WIDTH, WIDTH)


def sized(n: int) -> dict[str, Any]:
    return {"size": [n // WIDTH, WIDTH], "stride": [WIDTH, 1], "low": 0, "high": 100}


def pieces(n: int) -> dict[str, Any]:
    return {"split_size": 50, "split_sizes": [50] * 5, "chunks": 5, "dim": 1}


def parts(n: int) -> dict[str, Any]:
    return {"tensors": [matrix(n // 4) for _ in range(4)], "dim": 1}


def draws(n: int) -> dict[str, Any]:
    return {"p": 0.1, "train": True}


FACTORIES = ["empty", "empty_strided", "full", "ones", "rand", "randint", "randn", "zeros"]
FACTORIES += ["new_empty", "new_full", "new_ones", "new_zeros"]

ROWS = dict.fromkeys([*FACTORIES, "_unsafe_view", "as_strided", "resize_"], sized) | {
    "_assert_scalar": lambda n: {"assert_msg": ""},
    "arange": lambda n: {"start": 0, "end": n},
    "cat": parts,
    "chunk": pieces,
    "dropout": draws,
    "expand": lambda n: {"size": [2, -1, -1]},
    "native_dropout": draws,
    "permute": lambda n: {"dims": [1, 0]},
    "randperm": lambda n: {"n": n},
    "repeat": lambda n: {"self": matrix(n // 4), "repeats": [2, 2]},
    "reshape": lambda n: {"shape": [-1]},
    "select_scatter": lambda n: {"src": torch.rand(n // WIDTH)},
    "split": pieces,
    "split_with_sizes": pieces,
    "stack": parts,
    "to": lambda n: {"dtype": torch.float64, "device": torch.device("cpu")},
    "unbind": lambda n: {"self": torch.rand(4, n // 4)},
    "view": lambda n: {"size": [-1]},
}
