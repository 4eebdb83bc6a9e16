"""vmap equals loop-and-stack, for every deterministic operator, on seeded random cases.

Choose operators with -k, as in `-k 'softmax or [mm]'`. OPD_SEED and OPD_CASES ask for other cases
and for more of them.
"""

import fnmatch
import functools
import os

import pytest

from conformance.batches import Batch, run_vmap, session
from conformance.cases import (
    MismatchError,
    Signature,
    draw_arguments,
    map_leaves,
    spliced,
    start_draw,
    tensors_in,
)
from conformance.hints import chance, copies, distances, pooling
from conformance.tensor import HALVES, Tensor
from harness import Daemon, RpcError

SEED = int(os.environ.get("OPD_SEED", "0"))
CASES = int(os.environ.get("OPD_CASES", "8"))

# All others must have a rule: the elementwise operators, reductions, views, products, softmax,
# norms, attention, convolution and indexing.
MAY_LACK_RULES = [
    *pooling.ROWS,
    *distances.ROWS,
    *copies.ROWS,
    *["*_backward*", "_assert_*", "_embedding_bag", "col2im", "masked_scatter", "nll_loss_*"],
    *["_local_scalar_dense", "allclose", "equal", "masked_select", "nonzero"],
    *["new_*", "*_like", "sym_*"],
]
# These tell or change where the elements are in memory, which a loop and a batch need not share.
ABOUT_MEMORY = ["resize", "sym_is_contiguous", "sym_storage_offset", "sym_stride"]


@functools.cache
def signatures():
    with Daemon() as daemon:
        peer = daemon.connect()
        names = [name for name in peer.ask("ops") if name.startswith("aten::")]
        return {name[6:]: Signature(peer.ask("schema", op=name)) for name in names}


def is_tested(operator):
    takes_tensors = any("Tensor" in parameter.kind for parameter in operator.parameters)
    return (
        takes_tensors and not operator.outs and operator.family not in [*chance.ROWS, *ABOUT_MEMORY]
    )


def pytest_generate_tests(metafunc):
    tested = {name: operator for name, operator in signatures().items() if is_tested(operator)}
    metafunc.parametrize("operator", tested.values(), ids=tested)


@pytest.fixture(scope="module")
def peer():
    with Daemon("--threads", 1) as daemon:
        yield (peer := daemon.connect())
        stats = peer.ask("stats")
        assert (stats["handles"], stats["tensor_bytes"], stats["registrations"]) == (0, 0, 0)


def run_plainly(peer, operator, arguments, written=(), autocast=None):
    """The results and then the `written` arguments."""
    if not written:  # which takes just one round trip
        kwargs = map_leaves(lambda v: v.to_wire() if isinstance(v, Tensor) else v, arguments)
        results = spliced(peer.call(operator.overload, kwargs=kwargs, autocast=autocast))
        return [Tensor.from_wire(r) if isinstance(r, dict) else r for r in results]
    with session(peer, autocast) as daemon:
        handles = {tensor: daemon.put(tensor) for tensor in dict.fromkeys(tensors_in(arguments))}
        kwargs = map_leaves(lambda v: handles[v] if isinstance(v, Tensor) else v, arguments)
        results = daemon.call(operator.overload, kwargs=kwargs, depth=0)
        return [daemon.read(value) for value in results + [handles[tensor] for tensor in written]]


def reference(peer, name, arguments):
    operator = signatures()[name.removeprefix("aten::")]
    try:
        return tensors_in(run_plainly(peer, operator, operator.taken_from(arguments)))
    except RpcError:
        return []


def check_batch(peer, batch, needs_rule):
    """Returns whether results were compared."""
    hint = batch.operator.hint
    run = functools.partial(run_plainly, peer, batch.operator, autocast=batch.autocast)
    want = batch.loop_and_stack(run, RpcError)
    try:
        got = run_vmap(peer, batch, fallback=not needs_rule)
    except RpcError as error:
        unsupported = "no batching rule" in error.message
        excused = want is None or hint.data_shaped(batch.arguments) or "batched mask" in str(error)
        excused = excused or "batched mask" in error.message
        if needs_rule if unsupported else not excused:
            raise MismatchError(error.message) from None
        return False
    if want is None:
        if not batch.is_empty:
            raise MismatchError("the loop fails, but vmap gives a result")
        return False
    batch.check(got, want)
    return True


def test_vmap_equals_loop_and_stack(peer, operator):
    needs_rule = not any(fnmatch.fnmatch(operator.family, name) for name in MAY_LACK_RULES)
    compared = 0
    for index in range(CASES):
        draw = start_draw(operator, SEED, index, functools.partial(reference, peer))
        draw.scale = "medium" if draw.chance(0.1) else "small"
        arguments = draw_arguments(draw, operator)
        if not tensors_in(arguments):
            continue
        batch = Batch(draw, operator, arguments, index)
        # In a loop, autocast refuses the `cat` within `diff` for one of the 16-bit dtypes.
        if draw.chance(0.25) and operator.family != "diff":
            batch.autocast = draw.choice(HALVES)
        try:
            compared += check_batch(peer, batch, needs_rule)
        except MismatchError as error:
            raise AssertionError(f"{error}\nseed {SEED}, case {index}, {batch}") from None
    assert compared or not needs_rule, "no case was a valid call"
