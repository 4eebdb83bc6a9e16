"""Holds one call in a daemon to PyTorch's answer."""

from collections.abc import Sequence
from typing import Any

import torch

from harness import Code
from harness.torch_wire import bytes_of, name_of

from .cases import MismatchError, leaves
from .oracle import Answer, differing, distant
from .pytorch import tensors_in
from .remote import Call, Description


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        raise MismatchError(f"{what}: got {got}, expected {want}")


def expect_elements(what: str, wrong: torch.Tensor, got: torch.Tensor, want: torch.Tensor) -> None:
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise MismatchError(
            f"{what}: {int(wrong.sum())} of {wrong.numel()} elements differ; at {list(at)} "
            f"got {got[at].item()}, expected {want[at].item()}"
        )


def expect_same(what: str, got: torch.Tensor, want: torch.Tensor) -> None:
    expect(f"shape of {what}", got.shape, want.shape)
    if bytes_of(got) != bytes_of(want):
        expect_elements(what, differing(got, want), got, want)


def significant(strides: Sequence[int], tensor: torch.Tensor) -> list[int | None]:
    """The strides that lead from one element to another."""
    pairs = zip(strides, tensor.shape, strict=True)
    return [stride if length > 1 and tensor.numel() else None for stride, length in pairs]


def shares_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.numel() and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())


def check_outcome(call: Call, answer: Answer) -> None:
    """Both succeed or both refuse, and a refusal names the operator."""
    if call.error is None:
        if answer.refusal is not None and not answer.lacks_kernel:
            raise MismatchError(f"accepted, but PyTorch says: {answer.refusal}")
    elif answer.refusal is None:
        raise MismatchError(f"refused, but PyTorch accepts it: {call.error}")
    elif call.error.code != Code.INVALID_ARGUMENT:
        raise MismatchError(f"refused with the wrong code: {call.error}")
    elif answer.case.operator.name not in call.error.message:
        raise MismatchError(f"refused without naming the operator: {call.error}")


def check_geometry(call: Call, answer: Answer, device: str) -> list[Description]:
    """Checks all but the results' elements, and returns the tensors among them."""
    results: list[Any] = call.flat_results()
    wanted = list(leaves(answer.results))
    expect("number of results", len(results), len(wanted))
    descriptions = []
    for got, want in zip(results, wanted, strict=True):
        if not isinstance(want, torch.Tensor):
            expect("result", repr(got), repr(want))
            continue
        expect("device", got["device"], device)
        expect("dtype", got["dtype"], name_of(want.dtype))
        expect("shape", got["shape"], list(want.shape))
        expect("strides", significant(got["strides"], want), significant(want.stride(), want))
        if want.numel():
            expect("offset", got["offset"], want.storage_offset())
        descriptions.append(got)
    return descriptions


def check_arguments(call: Call, answer: Answer, results: list[torch.Tensor]) -> None:
    """An argument holds the result if PyTorch returned it, and else is as PyTorch left it."""
    returned = dict(zip(tensors_in(answer.results), results, strict=True))
    pairs = zip(tensors_in(answer.case.arguments), tensors_in(answer.arguments), strict=True)
    for before, after in pairs:
        got = call.read(call.handle(before))
        if any(after is answer.arguments.get(k) for k in answer.case.operator.hint.also_writes):
            expect_elements("a written argument", distant(got, after), got, after)
        else:
            expect_same("an argument after the call", got, returned.get(after, after))


def check_aliasing(call: Call, answer: Answer, kept: dict[int, torch.Tensor]) -> None:
    """Overwrites the arguments, which must change the results that are views and no others.

    `kept` has the elements of the results by id. This spoils `answer`, so it comes last.
    """
    pairs = zip(tensors_in(answer.case.arguments), tensors_in(answer.arguments), strict=True)
    written = []
    for before, after in pairs:
        if after.numel() and 0 not in significant(after.stride(), after):
            after.copy_(after == 0)
            call.write(call.handle(before), after)
            written.append(after)
    for (handle, old), want in zip(kept.items(), tensors_in(answer.results), strict=True):
        is_view = any(shares_storage(want, argument) for argument in written)
        what = f"a {'view' if is_view else 'fresh result'} after its arguments were overwritten"
        expect_same(what, call.read({"id": handle}), want if is_view else old)


def check_cpu(call: Call, answer: Answer, *, aliasing: bool) -> list[torch.Tensor]:
    """Returns the tensors of the result."""
    check_outcome(call, answer)
    if answer.refusal is not None:
        return []
    kept = {tensor["id"]: call.read(tensor) for tensor in check_geometry(call, answer, "cpu")}
    results = list(kept.values())
    for index, (got, want) in enumerate(zip(results, tensors_in(answer.results), strict=True)):
        expect_elements(f"result {index}", answer.wrong_elements(index, got), got, want)
    check_arguments(call, answer, results)
    if aliasing:
        check_aliasing(call, answer, kept)
    return results


def check_meta(call: Call, answer: Answer) -> None:
    """Meta refuses the same calls as the CPU, and describes the same results."""
    if answer.refusal is None and answer.case.operator.hint.data_shaped(answer.case.drawn):
        if "depends on data" not in str(call.error):
            raise MismatchError(f"expected a refusal for lack of data, got {call.error}")
        return
    check_outcome(call, answer)
    if answer.refusal is None:
        check_geometry(call, answer, "meta")
