"""Gathers, scatters, embeddings and the likelihood loss."""

from typing import Any

import torch

WIDTH = 128


def matrix(n: int) -> torch.Tensor:
    return torch.randn(n // WIDTH, WIDTH)


def elements(n: int) -> dict[str, Any]:
    index = torch.randint(WIDTH, [n // WIDTH, WIDTH])
    return {"self": matrix(n), "dim": 1, "index": index, "src": matrix(n), "reduce": "amax"}


def rows(n: int) -> dict[str, Any]:
    order = torch.randperm(n // WIDTH)
    tensors = {name: matrix(n) for name in ("self", "source", "values")}
    return tensors | {"dim": 0, "index": order, "indices": [order]}


def masked(n: int) -> dict[str, Any]:
    return {"self": matrix(n), "mask": matrix(n) > 0, "source": matrix(n)}


def embedding(n: int) -> dict[str, Any]:
    count = n // WIDTH
    return {
        "weight": matrix(n),
        "grad_output": matrix(n),
        "indices": torch.randint(count, [count]),
        "offsets": torch.arange(0, count, 10),
        "num_weights": count,
        "padding_idx": -1,
        "scale_grad_by_freq": False,
    }


def likelihood(n: int) -> dict[str, Any]:
    return {
        "self": matrix(n),
        "target": torch.randint(WIDTH, [n // WIDTH]),
        "weight": None,
        "reduction": 1,
        "ignore_index": -100,
        "grad_output": torch.tensor(1.0),
        "total_weight": torch.tensor(float(n // WIDTH)),
    }


ROWS = {
    **dict.fromkeys(["gather", "scatter", "scatter_add", "scatter_reduce"], elements),
    **dict.fromkeys(["index", "index_add", "index_copy", "index_put", "index_select"], rows),
    **dict.fromkeys(["masked_scatter", "masked_select"], masked),
    **dict.fromkeys(["embedding", "embedding_dense_backward", "_embedding_bag"], embedding),
    **dict.fromkeys(["nll_loss_forward", "nll_loss_backward"], likelihood),
    "nonzero": lambda n: {"self": matrix(n).relu()},
    "sort.stable": lambda n: {"self": matrix(n), "stable": True},
    "topk": lambda n: {"self": matrix(n), "k": 8},
}
