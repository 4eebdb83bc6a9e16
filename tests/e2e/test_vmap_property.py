"""vmap equals loop-and-stack, for every deterministic operator, on seeded random cases.

Choose operators with -k, as in `-k 'softmax or [mm]'`. OPD_SEED and OPD_CASES ask for other cases
and for more of them.
"""

import fnmatch
import functools
import os

import numpy as np
import pytest

from conformance.batches import SIZES, Batch, run_vmap, session
from conformance.cases import Signature, draw_arguments, map_leaves, start_draw, tensors_in
from conformance.hint import Values
from conformance.hints import chance, copies, distances, pooling
from conformance.tensor import DType, Tensor, is_float
from harness import Daemon, RpcError

SEED = int(os.environ.get("OPD_SEED", "0"))
CASES = int(os.environ.get("OPD_CASES", len(SIZES)))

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
TOLERANCES = {DType.float64: 1e-11, DType.float32: 1e-5, DType.float16: 2e-3, DType.bfloat16: 2e-2}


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


def run_plainly(peer, operator, arguments, written=()):
    """The results and then the `written` arguments."""
    with session(peer) as daemon:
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


def stack(column, sizes):
    if not isinstance(column[0], Tensor):
        return column[0]
    values = np.stack([tensor.values for tensor in column])
    values = values.reshape([*(max(size, 1) for size in sizes), *column[0].shape])
    return Tensor.of(values[tuple(map(slice, sizes))], column[0].dtype)


def loop_and_stack(peer, batch):
    """None if a sample fails, or if the results' shapes differ."""
    rows = []
    for at in batch.places():
        sample = {tensor: stacked.sample(at) for tensor, stacked in batch.stacks.items()}
        written = [sample[tensor] for tensor in batch.written]
        try:
            rows.append(run_plainly(peer, batch.operator, batch.with_tensors(sample), written))
        except RpcError:
            return None
    if any(
        [t.shape for t in tensors_in(row)] != [t.shape for t in tensors_in(rows[0])] for row in rows
    ):
        return None
    return [stack(column, batch.sizes) for column in zip(*rows, strict=True)]


def check_result(got, want, values, dtypes):
    if not isinstance(want, Tensor):
        assert got == want
        return
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if values == Values.UNSPECIFIED:
        return
    rtol = atol = 0
    if values != Values.MOVED and is_float(want.dtype):
        rtol = atol = TOLERANCES[want.dtype]
    if values == Values.ACCUMULATED and is_float(want.dtype):  # a rule may sum in another order
        rtol = max(TOLERANCES.get(dtype, 0) for dtype in [want.dtype, *dtypes])
        atol = 4 * rtol * float(np.abs(want.values[np.isfinite(want.values)]).max(initial=1))
    if not np.array_equal(got.values, want.values, equal_nan=True):
        assert rtol, f"got {got.values}, expected {want.values}"
        np.testing.assert_allclose(got.values.astype(float), want.values.astype(float), rtol, atol)


def check_batch(peer, batch, needs_rule):
    """Returns whether results were compared."""
    hint = batch.operator.hint
    want = loop_and_stack(peer, batch)
    try:
        got = run_vmap(peer, batch, fallback=not needs_rule)
    except RpcError as error:
        unsupported = "no batching rule" in error.message
        excused = want is None or hint.data_shaped(batch.arguments)
        excused = excused or "batched mask" in error.message
        if needs_rule if unsupported else not excused:
            raise AssertionError(error.message) from None
        return False
    if want is None:
        assert batch.is_empty, "the loop fails, but vmap gives a result"
        return False
    dtypes = [tensor.dtype for tensor in batch.stacks]
    for one, other in zip(got, want, strict=True):
        check_result(one, other, hint.values, dtypes)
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
        try:
            compared += check_batch(peer, batch, needs_rule)
        except AssertionError as error:
            problem = " ".join(str(error).split())[:600]
            raise AssertionError(f"{problem}\nseed {SEED}, case {index}, {batch}") from None
    assert compared or not needs_rule, "no case was a valid call"
