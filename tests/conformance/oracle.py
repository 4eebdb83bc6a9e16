"""What PyTorch makes of a case, and which other elements are as good as its own."""

import copy
import re
from functools import cached_property
from typing import Any

import torch

from .cases import map_leaves
from .hint import Arguments, Values
from .pytorch import REFUSALS, Case, tensors_in

# Relative and absolute.
TOLERANCES = {
    torch.float64: (1e-11, 1e-11),
    torch.float32: (1e-5, 1e-5),
    torch.float16: (2e-3, 1e-3),
    torch.bfloat16: (1.6e-2, 8e-3),
}


def widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to(torch.float64, copy=True)
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return copy.deepcopy(value)


def stably(arguments: Arguments, results: list[Any]) -> list[Any]:
    """The start of a stable sort, in the layout of `results`, which end with the indices."""
    dim = arguments.get("dim", -1)
    descending = arguments.get("largest", True) if "k" in arguments else arguments.get("descending")
    stable = arguments["self"].sort(stable=True, dim=dim, descending=bool(descending))
    for result, whole in zip(reversed(results), reversed(stable), strict=False):
        result.copy_(whole.narrow(dim, 0, result.size(dim)) if result.dim() else whole)
    return results


def last_wins(arguments: Arguments, results: list[Any]) -> list[Any]:
    """PyTorch writes duplicates in the order of the strides, so it writes again without any."""
    if not arguments.get("accumulate"):
        indices = [item if item is None else item.contiguous() for item in arguments["indices"]]
        torch.ops.aten.index_put_(results[0], indices, arguments["values"].contiguous())
    return results


# Where PyTorch leaves ties open, these give the results with the order that opd promises.
UNTIED = {"argsort": stably, "index_put": last_wins, "sort": stably, "topk": stably}


class Answer:
    """PyTorch's results or its refusal, and the arguments as the call left them."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.arguments = copy.deepcopy(case.arguments)
        self.results: list[Any] = []
        self.refusal: str | None = None
        try:
            self.results = case.operator.run(self.arguments)
        except REFUSALS as error:
            self.refusal = str(error).partition("\n")[0]
        else:
            if untie := UNTIED.get(case.operator.family):
                self.results = untie(self.arguments, self.results)

    @property
    def lacks_kernel(self) -> bool:
        """PyTorch has no kernel for the dtype, so opd may either accept or refuse it."""
        return "not implemented for" in (self.refusal or "")

    @property
    def refuses_elements(self) -> bool:
        """The refusal depends on data, which Meta lacks."""
        return bool(re.search(self.case.operator.hint.bad_elements, self.refusal or ""))

    @cached_property
    def precise(self) -> list[torch.Tensor]:
        """The tensors of the result, computed in float64."""
        try:
            return tensors_in(self.case.operator.run(map_leaves(widen, self.case.arguments)))
        except REFUSALS:
            return tensors_in(self.results)

    def computed_in(self, want: torch.Tensor) -> torch.dtype:
        """An `out` that is wider than the inputs holds a result of their precision."""
        parameters = self.case.operator.schema.arguments
        inputs = tensors_in([self.case.arguments.get(p.name) for p in parameters if not p.is_out])
        if not any(p.is_out for p in parameters):
            return want.dtype
        dtypes = {t.dtype if t.is_floating_point() else torch.float32 for t in inputs}
        for dtype in reversed(TOLERANCES):
            narrower = dtype in dtypes and dtype.itemsize < want.dtype.itemsize
            if narrower and not differing(want.to(dtype).to(want.dtype), want).any():
                return dtype
        return want.dtype

    def wrong_elements(self, index: int, got: torch.Tensor) -> torch.Tensor:
        """A mask of the elements of `got` that won't do for the result's tensor `index`.

        An element may be near PyTorch's or near the one computed in float64. Sums may also be off
        by a few times as much as PyTorch's worst.
        """
        want = tensors_in(self.results)[index]
        values = self.case.operator.hint.values
        if values == Values.UNSPECIFIED:
            return torch.zeros_like(want, dtype=torch.bool)
        if values == Values.MOVED or not want.is_floating_point():
            return differing(got, want)
        rtol, atol = TOLERANCES[self.computed_in(want)]
        wrong = ~torch.isclose(got.double(), want.double(), rtol, atol, equal_nan=True)
        if wrong.any():
            precise = self.precise[index].to(want.dtype).double()
            if values == Values.ACCUMULATED:
                atol += 4 * float((want - precise).nan_to_num(0, 0, 0).abs().max())
            wrong &= ~torch.isclose(got.double(), precise, rtol, atol, equal_nan=True)
        return wrong


def distant(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    rtol, atol = TOLERANCES.get(want.dtype, (0, 0))
    return ~torch.isclose(got.double(), want.double(), rtol, atol, equal_nan=True)


def differing(got: torch.Tensor, want: torch.Tensor) -> torch.Tensor:
    """All NaNs count as the same, and the two zeros as different."""
    if not want.is_floating_point():
        return got != want
    return ((got != want) | (got.signbit() != want.signbit())) & ~(got.isnan() & want.isnan())
