"""Holds the order in which modes are called to that of PyTorch's TorchDispatchModes."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness import Invoke, Peer

from . import remote
from .batches import session
from .cases import MismatchError, draw_arguments, spliced
from .compare import expect
from .layers import has_kernel, small_draw
from .oracle import Answer
from .pytorch import Case, Operator, to_torch
from .tensor import DType, Tensor

NAMES = ["oldest", "middle", "newest"]
Log = list[tuple[str, str, str, list[int] | None]]
"""The mode, "enter" or "leave", the operator, and the shape of its first argument."""


class Logger(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, name: str, log: Log) -> None:
        super().__init__()
        self.name, self.log = name, log

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        shape = list(args[0].shape) if args and isinstance(args[0], torch.Tensor) else None
        self.log.append((self.name, "enter", op.name(), shape))
        results = op(*args, **kwargs or {})
        self.log.append((self.name, "leave", op.name(), shape))
        return results


@contextlib.contextmanager
def torch_modes() -> Iterator[Log]:
    log: Log = []
    with contextlib.ExitStack() as stack:
        for name in NAMES:
            stack.enter_context(Logger(name, log))
        yield log


@contextlib.contextmanager
def daemon_modes(peer: Peer) -> Iterator[Log]:
    log: Log = []
    kept: list[int] = []

    def logger(name: str) -> Callable[[Invoke], Any]:
        def handle(invoke: Invoke) -> Any:
            first = invoke.args[0]
            shape = first.get("shape") if isinstance(first, dict) else None
            log.append((name, "enter", invoke.op, shape))
            results = invoke.ask("redispatch", keep=True)
            kept.extend(item["id"] for item in spliced(results) if isinstance(item, dict))
            log.append((name, "leave", invoke.op, shape))
            return results

        return handle

    modes = [peer.ask("create_mode", name=name) for name in NAMES]
    try:
        for name in NAMES:
            peer.register(logger(name), key="Python", mode=name)
        yield log
    finally:
        peer.notify("free", ids=kept)
        for mode in modes:
            peer.ask("unregister", registration=mode)


def check_modes(peer: Peer, operator: Operator, seed: int, index: int) -> None:
    if has_kernel(operator, "CompositeImplicitAutograd"):
        return  # PyTorch's modes see its pieces
    if operator.name == "aten::detach_":
        return  # which PyTorch finishes at Autograd
    case = Case(operator, draw_arguments(small_draw(operator, seed, index), operator))
    if Answer(case).refusal is not None:
        return
    arguments = copy.deepcopy(case.arguments)
    with torch_modes() as want:
        operator.run(arguments)
    with daemon_modes(peer) as got, remote.Call(peer, case, "cpu", modes=NAMES) as call:
        if call.error:
            raise MismatchError(f"of ({case}): {call.error}")
    expect(f"calls for ({case})", [line[:3] for line in got], [line[:3] for line in want])


Caller = Callable[..., Any]


def program(call: Caller, x: Any) -> Any:
    """A factory, a call with nothing batched, an elementwise one, a product and a reduction."""
    weight = call("neg", call("ones", [4, 2]))
    return call("amax", call("mm", call("exp", x), weight), [1])


def check_program(peer: Peer, levels: int, autocast: DType | None) -> None:
    """Modes see unwrapped tensors, and casts. A rule may choose its own views and products."""
    x = Tensor.of(torch.ones([5, 6, 3, 4][2 - levels :]).numpy(), DType.float32)

    def function(x: torch.Tensor) -> Any:
        return program(lambda op, *args: getattr(torch.ops.aten, op)(*args), x)

    for _ in range(levels):
        function = torch.vmap(function)
    given = to_torch({"x": x})["x"]
    casting = torch.autocast("cpu", getattr(torch, autocast or "bfloat16"), bool(autocast))
    with casting, torch_modes() as want:
        function(given)

    with daemon_modes(peer) as got, session(peer, autocast) as daemon:
        handle = daemon.put(x)
        for depth, size in enumerate(x.shape[:levels], 1):
            daemon.levels.append(peer.ask("create_level", size=size))
            [handle] = daemon.call("opd::batch", handle, depth=depth)
        scope: dict[str, Any] = {"depth": levels, "modes": NAMES}
        program(lambda op, *args: daemon.call(f"aten::{op}", *args, **scope)[0], handle)

    # The order in which PyTorch casts the arguments is up to its compiler.
    got, want = (
        [(*line[:3], None) if line[2] == "aten::_to_copy" else line for line in log]
        for log in (got, want)
    )
    if levels:
        shown = ["aten::ones", "aten::neg", "aten::exp", "aten::amax"]
        got, want = ([line for line in log if line[2] in shown] for log in (got, want))
    expect(f"calls under {levels} levels and autocast to {autocast}", got, want)


def check_programs(peer: Peer) -> None:
    for levels in range(3):
        for autocast in None, DType.bfloat16:
            check_program(peer, levels, autocast)
