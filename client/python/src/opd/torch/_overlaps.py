"""A graph that writes an input is right only while its inputs overlap as they did in the trace.
PyTorch guards that just for those which already shared a storage then."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors


def _overlapping(inputs: Sequence[Any]) -> set[int]:
    """The positions of the tensors that may share elements with another."""
    by_storage = defaultdict(list)
    for position, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            by_storage[torch._C._storage_id(value)].append(position)
    return {
        group[i]
        for group in by_storage.values()
        if len(group) > 1
        for i in compute_overlapping_tensors([inputs[at] for at in group], symbolic=False)
    }


def guard_overlaps(
    compiled: Callable[..., Any], eager: Callable[..., Any], examples: Sequence[Any]
) -> Callable[..., Any]:
    traced = _overlapping(examples)

    def run(*inputs: Any) -> Any:
        if _overlapping(inputs) <= traced:
            return compiled(*inputs)
        warnings.warn(
            "opd: this call runs in PyTorch, since it writes an input, "
            "and its inputs overlap as they did not when it was compiled",
            stacklevel=1,
        )
        return eager(*inputs)

    return run
