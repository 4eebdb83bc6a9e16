"""vmap's handling of inputs, outputs and levels. The rules have tests of their own."""

import collections

import numpy as np
import pytest

import opd

A = np.arange(24, dtype="float32").reshape(2, 3, 4)
Pair = collections.namedtuple("Pair", "left right")


def same(tensor, array):
    return np.array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(("in_dim", "out_dim"), [(0, 0), (1, -1), (-1, 1)])
def test_dimensions(c, in_dim, out_dim):
    got = opd.vmap(lambda x: -x, in_dim, (out_dim,))(c.tensor(A))
    assert same(got, -np.moveaxis(A, in_dim, out_dim))


def test_nests_keywords_and_unmapped_values(c):
    def f(pair, named, *, shift):
        assert (pair.left.shape, named["x"].shape, shift.shape) == ((3, 4), (3, 4), (4,))
        return {"sum": [pair.left * pair.right + named["x"] + shift], "rest": Pair(shift, "text")}

    x = c.tensor(A)
    in_dims, out_dims = ((0, None), {"x": 2}), {"rest": (1, None), "sum": 0}
    got = opd.vmap(f, in_dims, out_dims)(Pair(x, 2), {"x": A.transpose(1, 2, 0)}, shift=x[0, 0])
    assert same(got["sum"][0], 3 * A + A[0, 0])
    assert same(got["rest"].left, np.stack([A[0, 0]] * 2, 1))
    assert got["rest"].right == "text"


def test_many_inputs_and_large_arrays(c):
    arrays = [np.full((2, 40_000 * (i % 4) + 1), i, "float32") for i in range(20)]
    assert all(map(same, opd.vmap(lambda xs: xs, client=c)(arrays), arrays))
    with pytest.raises(opd.FailedPrecondition, match="client="):
        opd.vmap(abs)(A)


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (A, A[0]), r"args\[0\] has 2, args\[1\] has 3"),
        ({}, (A, 2), r"args\[1\] is of type int"),
        ({"in_dims": None}, (A,), "at least one"),
        ({"in_dims": (0, 0)}, (A,), "of length 1"),
        ({"in_dims": 1.0}, (A,), "an int or None"),
        ({"in_dims": -4}, (A,), r"-4 for args\[0\]"),
        ({"out_dims": 3}, (A,), "3 for result"),
        ({"out_dims": None}, (A,), "which is batched"),
        ({"randomness": "any"}, (A,), "randomness"),
    ],
)
def test_mistakes_are_named(c, options, args, message):
    with pytest.raises(opd.InvalidArgument, match=message):
        opd.vmap(lambda x, *_: x, client=c, **options)(*args)
    assert c.stats()["levels"] == 0


def test_a_batched_tensor_prints_but_has_no_data_and_cannot_escape(c, await_no_handles):
    escaped = []

    def f(x):
        escaped.append(x)
        assert repr(x).startswith("tensor(..., shape=(3, 4), dtype=float32, level=")
        return x.numpy()

    with pytest.raises(opd.InvalidArgument, match="has no data"):
        opd.vmap(f)(c.tensor(A))
    assert c.stats()["levels"] == 0
    with pytest.raises(opd.Error, match="aten::neg"):
        escaped.pop().neg()
    await_no_handles()


@pytest.mark.parametrize("write", [lambda x: x.add_(1), lambda x: x[1].zero_()])
def test_a_write_reaches_a_tensor_and_is_refused_for_an_array(c, write):
    x = c.tensor(A)
    opd.vmap(write)(x)
    assert not same(x, A)
    with pytest.raises(opd.InvalidArgument, match=r"args\[1\]: the function writes it"):
        opd.vmap(lambda _, x: write(x))(x, A)
    assert opd.vmap(abs, client=c)(A * np.nan).shape == A.shape


def test_each_sample_may_have_its_own_subscript(c):
    def f(x, i):
        x[i, 0] = -1
        return x[i], x[:, i], table[i]

    table, want = c.tensor(A[0]), A.copy()
    want[[0, 1], [2, 0], 0] = -1
    rows, columns, shared = opd.vmap(f)(c.tensor(A), c.tensor([2, 0], "int32"))
    assert same(rows, want[[0, 1], [2, 0]])
    assert same(columns, want[[0, 1], :, [2, 0]])
    assert same(shared, A[0, [2, 0]])


def test_a_rule_replaces_the_slow_fallback(c, other):
    other.define("t::scale(Tensor x, *, float by) -> Tensor")
    other.kernel("t::scale", "CPU", lambda x, by: x.numpy() * by)
    x, dims = c.tensor(A), []

    def f(x):
        return c.ops.t.scale(x, by=2)

    assert same(opd.vmap(f)(x), 2 * A)
    assert c.stats()["fallbacks"] == [{"op": "t::scale", "key": "BatchRule", "calls": 1}]
    with pytest.raises(opd.Error, match="t::scale"):
        opd.vmap(f, fallback=False)(x)

    @other.batch_rule("t::scale")
    def rule(x, x_bdim, *, by):
        dims.append(x_bdim)
        return other.ops.t.scale(x, by=by), x_bdim

    assert same(opd.vmap(f, 1, 1, fallback=False)(x), 2 * A)
    assert same(opd.vmap(opd.vmap(f, fallback=False), fallback=False)(x), 2 * A)
    assert dims == [1, 0, 0]


def test_a_kernel_may_use_vmap(c, other):
    other.define("t::f(Tensor x) -> Tensor")
    other.kernel("t::f", "CPU", lambda x: opd.vmap(abs)(x) + opd.vmap(abs)(x.numpy()))
    assert same(opd.vmap(c.ops.t.f)(c.tensor(-A)), 2 * A)
    assert c.stats()["levels"] == 0
