"""Holds a daemon's vmap and autocast to PyTorch's."""

import contextlib
from typing import Any

import torch

from harness import Peer, RpcError
from harness.torch_wire import name_of

from . import remote
from .batches import Batch, run_vmap
from .cases import MismatchError, draw_arguments, leaves, start_draw
from .compare import check_outcome, expect
from .draw import Draw
from .hints import chance
from .oracle import Answer
from .pytorch import REFUSALS, Case, Operator, from_torch, reference, tensors_in, to_torch
from .tensor import HALVES, DType, Tensor


def small_draw(operator: Operator, seed: int, index: int) -> Draw:
    """A layer treats all sizes alike."""
    draw = start_draw(operator, seed, index, reference)
    draw.scale = "small"
    return draw


def has_kernel(operator: Operator, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name, key))


def check_autocast_list(peer: Peer, operator: Operator) -> None:
    slot = peer.ask("table", op=operator.overload)["AutocastCPU"]["kind"]
    expect("a kernel at AutocastCPU", slot == "kernel", has_kernel(operator, "AutocastCPU"))


def check_autocast(peer: Peer, operator: Operator, seed: int, index: int) -> None:
    draw = small_draw(operator, seed, index)
    draw.dtype = [DType.float32, *HALVES, draw.dtype][index % 4]
    case = Case(operator, draw_arguments(draw, operator))
    if operator.name == "aten::_cdist_forward" and case.drawn["p"] == 2:
        return  # PyTorch may use a matrix product, which autocast then narrows
    for dtype in HALVES:
        with torch.autocast("cpu", getattr(torch, dtype)):
            answer = Answer(case)
        if "prioritize" in (answer.refusal or "") and "conv" in operator.name:
            continue  # PyTorch's kernel trips on its own `cat` of the groups
        with remote.Call(peer, case, "cpu", autocast=dtype) as call:
            try:
                check_outcome(call, answer)
                if answer.refusal is None:
                    got = [r["dtype"] for r in call.flat_results() if isinstance(r, dict)]
                    expect("dtypes", got, [name_of(t.dtype) for t in tensors_in(answer.results)])
            except MismatchError as mismatch:
                raise MismatchError(f"to {dtype}, of ({case}): {mismatch}") from None


def torch_vmap(batch: Batch, operator: Operator, randomness: str) -> list[Tensor]:
    """What `run_vmap` gives, from PyTorch."""

    def function(_: torch.Tensor, *samples: torch.Tensor) -> Any:
        own = dict(zip(batch.stacks, samples, strict=True))
        options = to_torch(batch.with_tensors(own))
        return [*leaves(operator.run(options)), *(own[tensor] for tensor in batch.written)]

    for depth in reversed(range(len(batch.sizes))):
        in_dims = (0, *(stack.dims[depth] for stack in batch.stacks.values()))
        function = torch.vmap(function, in_dims, randomness=randomness)
    wholes = to_torch({"all": [stack.emptied(batch.sizes) for stack in batch.stacks.values()]})
    spare = torch.empty(batch.sizes)  # a factory has no tensor to give the sizes
    return [from_torch(result) for result in function(spare, *wholes["all"])]


def torch_loop(batch: Batch, operator: Operator) -> list[Tensor] | None:
    def run(arguments: dict[str, Any], written: list[Tensor]) -> list[Any]:
        own = to_torch({"arguments": arguments, "written": written})
        return [from_torch(t) for t in tensors_in([operator.run(own["arguments"]), own["written"]])]

    return batch.loop_and_stack(run, REFUSALS)


def check_randomness(peer: Peer, batch: Batch, operator: Operator) -> None:
    """Where PyTorch refuses to draw, so does opd. Elsewhere the shapes agree."""
    looped = torch_loop(batch, operator)
    if not (looped and looped[0].size):
        return  # opd refuses a draw, and with no elements there is none
    for randomness in "error", "same", "different":
        try:
            want = torch_vmap(batch, operator, randomness)
            batch.check(want, looped)
        except (*REFUSALS, MismatchError) as refusal:
            if "randomness error mode" in str(refusal):
                with contextlib.suppress(RpcError):
                    run_vmap(peer, batch, randomness=randomness)
                    raise MismatchError(f"accepted, but PyTorch says: {refusal}") from None
        else:
            batch.check(run_vmap(peer, batch, randomness=randomness), want)


def check_values(peer: Peer, batch: Batch, operator: Operator) -> None:
    """Some of PyTorch's rules disagree with its own loop, and those results are not followed."""
    if (looped := torch_loop(batch, operator)) is None:
        return
    try:
        want = torch_vmap(batch, operator, "error")
        batch.check(want, looped)
    except (*REFUSALS, AssertionError, MismatchError):
        return
    batch.check(run_vmap(peer, batch), want)


def check_vmap(peer: Peer, operator: Operator, seed: int, index: int) -> None:
    draw = small_draw(operator, seed, index)
    arguments = draw_arguments(draw, operator)
    if operator.outs:
        return
    batch = Batch(draw, operator, arguments, index)
    if operator.family == "_embedding_bag":  # PyTorch misreads indices that are not contiguous
        for stack in batch.stacks.values():
            stack.make_contiguous()
    try:
        (check_randomness if operator.family in chance.ROWS else check_values)(
            peer, batch, operator
        )
    except (MismatchError, RpcError) as mismatch:
        raise MismatchError(f"{batch}: {mismatch}") from None
