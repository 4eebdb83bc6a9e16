import copy
import operator
import pickle
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import opd

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
GRID = np.arange(24, dtype="float32").reshape(2, 3, 4)


def same(tensor, expected):
    assert isinstance(tensor, opd.Tensor)
    np.testing.assert_array_equal(tensor.numpy(), np.asarray(expected), strict=True)


def layouts(array):
    yield from (array, array.T, array[::-1, :, ::-2], array[:, :0], array[1, 2, 3, ...])
    yield array[1, 2, 3]
    yield array.astype(array.dtype.newbyteorder())
    yield np.broadcast_to(array[0, 0], (50, 4))
    yield array.view(np.recarray)
    yield np.ma.array(array)


@pytest.mark.parametrize(
    "pieces", ["one", pytest.param("many", marks=pytest.mark.flags("--max-message", 400))]
)
def test_any_array_comes_back_the_same(c, pieces):
    for dtype in [*DTYPES, ml_dtypes.bfloat16]:
        for array in layouts(np.arange(420).reshape(2, 3, 70).astype(dtype)[..., :4]):
            same(c.tensor(array), np.asarray(array).astype(dtype))
        long_rows = np.arange(1800).reshape(2, 3, 300).astype(dtype)[::-1, :, ::-1]
        same(c.tensor(long_rows).T, long_rows.T)
        same(c.call("cat", [long_rows, long_rows]), np.concatenate([long_rows, long_rows]))


def test_python_values_get_pytorchs_dtypes(c):
    same(c.tensor([1, 2.5]), np.float32([1, 2.5]))
    same(c.tensor([[1], [2]]), np.int64([[1], [2]]))
    same(c.tensor(True), np.True_)
    same(c.tensor([0.1], np.float64), [0.1])
    same(c.tensor(c.tensor([1.5]), "int8"), np.int8([1]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.zeros(2, "complex64"), "no dtype complex64"),
        (np.zeros(2, "uint16"), "no dtype uint16"),
        ([object()], "no dtype object"),
        ([[1], [1, 2]], "inhomogeneous"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
    ],
)
def test_unfit_data_is_refused_with_the_cause(c, data, cause):
    with pytest.raises(opd.InvalidArgument, match=cause):
        c.tensor(data)


def test_unfit_arguments_are_refused_and_the_client_lives(c):
    x = c.tensor([1])
    for value in 2**70, {"id": 1}, 1j, "\ud800", np.complex64(1):
        with pytest.raises(opd.InvalidArgument):
            c.call("add", x, value)
    with pytest.raises(opd.NotFound, match="aten::nothing"):
        c.ops.aten.nothing(x)
    assert not hasattr(x, "nothing")
    assert operator.ne(x, None)
    assert x.item() == 1


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def test_dlpack_goes_both_ways(c):
    same(c.tensor(OnlyDLPack(GRID.T)), GRID.T)
    assert np.array_equal(np.from_dlpack(c.tensor(GRID)), GRID)
    same(c.tensor(OnlyDLPack(c.tensor(GRID, "bfloat16"))), GRID.astype(ml_dtypes.bfloat16))


def test_bfloat16_needs_ml_dtypes_only_for_arrays(c, monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    x = c.tensor([1.5]).to("bfloat16")
    assert (x.item(), repr(x[0])) == (1.5, "tensor(1.5, dtype=bfloat16)")
    with pytest.raises(opd.FailedPrecondition, match="ml_dtypes"):
        x.numpy()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_operators_agree_with_numpy_on_either_side_and_in_place(c):
    floats = np.float32([-4, -0.5, 0, 1, 2, np.inf, np.nan])
    comparisons = ["eq", "ne", "lt", "le", "gt", "ge"]
    arithmetic = ["add", "sub", "mul", "floordiv", "mod"]
    for values, names in [
        (floats, [*comparisons, *arithmetic, "truediv"]),
        (np.float32([1, 2, 4]), ["pow"]),
        (np.int64([-7, -1, 2, 9]), [*comparisons, *arithmetic, "and", "or", "xor"]),
    ]:
        a, b = (grid.copy() for grid in np.meshgrid(values, values))
        x = c.tensor(a)
        for name in names:
            function = getattr(operator, f"__{name}__")
            for theirs, ours in (b, c.tensor(b)), (b, b), (2, 2), (2, values.dtype.type(2)):
                same(function(x, ours), function(a, theirs))
                same(function(ours, x), function(theirs, a))
                if name not in comparisons:
                    target = x.clone()
                    assert getattr(operator, f"__i{name}__")(target, ours) is target
                    same(target, function(a, theirs))
    same(~(c.tensor(floats) > 0), ~(floats > 0))
    same(GRID[0].T @ abs(-c.tensor(GRID[1])), GRID[0].T @ GRID[1])


def test_integer_division_and_powers_are_defined_at_their_edges(c):
    lowest = c.tensor([-(2**63)])
    assert ((lowest // -1).item(), (lowest % -1).item()) == (-(2**63), 0)
    assert (c.tensor([-1, 1, 2, 2]) ** c.tensor([-3, -3, -3, 64])).tolist() == [-1, 1, 0, 0]
    x = c.tensor([4, 4], "uint8")
    for zero in 0, 256, c.tensor([2, 0], "uint8"):
        with pytest.raises(opd.InvalidArgument, match="integer division by zero"):
            x //= zero
    assert x.tolist() == [4, 4]


def test_methods_come_from_the_daemons_operators(c):
    x = c.tensor(GRID)
    same(x.sum(dim=np.int64(0)), GRID.sum(0))
    same(x.reshape(4, 6), GRID.reshape(4, 6))
    same(x.reshape((-1,)), GRID.ravel())
    same(x.where(x > 5, 0), np.where(GRID > 5, GRID, 0))
    same(x.sum(dtype=np.float64), GRID.sum(dtype=np.float64))
    assert x.add_(1) is x
    assert (f"{x.mean():.1f}", x.T.stride(), x.to("meta").device) == ("12.5", (1, 4, 12), "meta")
    assert "softmax" in dir(x) and "softmax" in dir(c.ops.aten)


def test_an_out_takes_its_new_shape(c):
    out = c.tensor(np.zeros(0, "float32"))
    c.ops.aten.add(GRID, 1, out=out)
    same(out, GRID + 1)


def test_numpy_functions_read_a_tensor_and_never_write_a_copy(c):
    x = c.tensor(GRID)
    assert np.sum(x) == GRID.sum()
    assert np.array_equal(np.stack([np.tanh(x), x]), [np.tanh(GRID), GRID])
    total = np.ones_like(GRID)
    total += x
    assert type(total) is np.ndarray and np.array_equal(total, GRID + 1)
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(x, 0)


def test_subscripts_read_and_write_as_numpys_do(c):
    s = np.s_
    basic = [1, s[-1, 2, 3], s[:], s[..., 1::2], s[None, 0, ..., None], s[5:], s[:, 2:1], ()]
    mixed = [s[0, :, [1, 3]], s[..., GRID[0] > 4], s[[1], None, 1:], True, s[:, False], s[[]]]
    for index in [*basic, *mixed, np.int8(1), np.uint8([1, 0]), GRID > 7, s[:, [0, 2], 1]]:
        x, expected = c.tensor(GRID), GRID.copy()
        same(x[index], expected[index])
        for value in 2.5, -GRID[index]:
            x[index] = expected[index] = value
            same(x, expected)
    x = c.tensor(GRID)
    same(x[x > 20], GRID[GRID > 20])
    same(x[:, c.tensor([2, 0], "uint8")], GRID[:, [2, 0]])
    x[x > 20] = c.tensor([0])
    same(x, np.where(GRID > 20, 0, GRID))
    for index in 2, -3, [2], [True], s[0, 0, 0, 0], s[..., ...], s[::-1], 1.5, "a":
        with pytest.raises(IndexError):
            x[index]


def test_shape_methods_take_what_pytorchs_do(c):
    x = c.tensor(GRID)
    same(x.mT.flatten(1), GRID.swapaxes(1, 2).reshape(2, -1))
    same(x[:1].squeeze().flip(0, 1).repeat(1, 2), np.tile(GRID[0, ::-1, ::-1], 2))
    assert [part.shape[2] for part in (*x.split(3, 2), *x.split([1, 3], dim=2))] == [3, 1, 1, 3]
    assert (x.is_contiguous(), x.mT.is_contiguous(), x[1].storage_offset()) == (True, False, 12)
    assert c.ops.aten.arange(1, 3).resize_(1, 3).shape == (1, 3)


def test_a_seed_makes_random_numbers_repeat(c):
    def drawn(seed):
        c.manual_seed(seed)
        return c.ops.aten.randn([4]).tolist()

    assert drawn(-1) == drawn(2**64 - 1) != drawn(np.int8(0))


def test_a_tensor_acts_as_a_sequence_or_a_number(c):
    x = c.tensor([[1, 2], [3, 0]])
    assert (len(x), [row.tolist() for row in x], 3 in x) == (2, [[1, 2], [3, 0]], True)
    assert (bool(x[1, 1]), float(x[0, 1]), "abc"[x[0, 0]]) == (False, 2.0, "b")
    copy.deepcopy(x).write([[9, 9], [9, 9]])
    assert x[0, 0].item() == 1
    with pytest.raises(ValueError, match="not one number"):
        bool(x)
    with pytest.raises(TypeError, match="numpy"):
        pickle.dumps(x)


def test_a_large_tensor_prints_its_edges_alone(c):
    array = np.arange(8 * 5 * 100).reshape(8, 5, 100)
    text = np.array2string(array.T, separator=", ", prefix="tensor(")
    assert repr(c.tensor(array).T) == f"tensor({text}, shape=(100, 5, 8), dtype=int64)"
    assert "..., 7, 7, 7]" in repr(c.tensor([7]).expand(10**6, 10**6))
    meta = c.tensor([1], device="meta")
    assert repr(meta) == "tensor(..., shape=(1,), dtype=int64, device='meta')"


def test_a_large_tensor_moves_without_a_second_copy(c):
    array = np.arange(8 << 20, dtype=">f4")[::-1]
    tracemalloc.start()
    try:
        back = c.tensor(array).numpy()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(back, array)
    assert peak < 1.25 * array.nbytes


def test_collected_tensors_are_freed_with_no_further_call(c, await_no_handles):
    cycle = [c.tensor([i]) + 1 for i in range(600)]
    cycle.append(cycle)
    assert c.stats()["handles"] == 600
    del cycle
    await_no_handles()


def test_a_freed_or_foreign_tensor_is_refused(c, other):
    with c.tensor([1]) as x, pytest.raises(opd.InvalidArgument, match="another client"):
        other.tensor([2]) + x
    with pytest.raises(opd.NotFound, match="freed"):
        x + 1
    assert "freed" in repr(x)


def test_a_pending_negation_in_pytorchs_manner_is_applied(c):
    class Negated:
        def detach(self):
            return self

        def resolve_neg(self):
            return np.array([-2])

        def __dlpack__(self, **options):
            return np.array([2]).__dlpack__(**options)

    assert c.tensor(Negated()).tolist() == [-2]


def test_assignment_drops_leading_dimensions_of_one(c):
    x = c.tensor([[1, 2], [3, 4]])
    x[0] = x[1:]
    x[1] = [[[5, 6]]]
    assert x.tolist() == [[3, 4], [5, 6]]


def test_everyday_calls_that_fit_two_overloads_need_no_name(c):
    x = c.ops.aten.arange(1, 4).to(dtype="float64")
    assert (x.tolist(), x.dtype) == ([1, 2, 3], "float64")
    assert (x.var(0).item(), x.var(dim=0, unbiased=False).item()) == (1, 2 / 3)
