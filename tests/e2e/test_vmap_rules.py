"""What the built-in batching rules do where a loop over the samples is no guide."""

import numpy as np
import pytest

from harness import Code, tensor
from support import refused
from test_vmap import Vmap

ONES = np.ones((4, 64), np.float32)


def strict(peer, size=4, outer=None, **fields):
    return Vmap(peer, size, outer, fallback=False, **fields)


def distinct(rows):
    return len(set(map(tuple, rows)))


def first(result):
    return result[0] if isinstance(result, list) else result


DRAWS = {
    "rand": lambda v, x: v.call("rand", [64]),
    "randn": lambda v, x: v.call("randn", [64]),
    "randint": lambda v, x: v.call("randint", 9, [64]),
    "randint.low": lambda v, x: v.call("randint.low", 3, 9, [64]),
    "randperm": lambda v, x: v.call("randperm", 64),
    "rand_like": lambda v, x: v.call("rand_like", x),
    "randn_like": lambda v, x: v.call("randn_like", x),
    "normal_": lambda v, x: v.call("normal_", x),
    "uniform_": lambda v, x: v.call("uniform_", x),
    "dropout": lambda v, x: v.call("dropout", x, 0.5, True),
    "native_dropout": lambda v, x: first(v.call("native_dropout", x, 0.5, None)),
}


@pytest.mark.parametrize("outside", ["same", "different"])
@pytest.mark.parametrize("inside", ["same", "different"])
def test_each_level_has_its_own_randomness(peer, outside, inside):
    outer = strict(peer, 3, randomness=outside)
    inner = strict(peer, 4, outer, randomness=inside)
    for name, draw in DRAWS.items():
        x = inner.wrap(outer.wrap(np.ones((64, 3, 4), np.float32), 1), 1)
        rows = np.reshape(outer.read(inner.unwrap(draw(inner, x))), (12, 64))
        wanted = (3 if outside == "different" else 1) * (4 if inside == "different" else 1)
        assert distinct(rows) == wanted, name


def test_no_draw_is_made_unless_it_was_asked_for(peer):
    v = strict(peer)
    for name, draw in DRAWS.items():
        with refused(Code.INVALID_ARGUMENT, name, "randomness"):
            draw(v, v.wrap(ONES))


def test_samples_that_share_a_draw_get_that_of_one_plain_call(peer):
    v = strict(peer, randomness="same")
    plain = Vmap(peer)
    plain.levels = []
    for name, draw in DRAWS.items():
        peer.ask("seed", seed=5)
        alone = v.read(draw(plain, plain.call("clone", tensor(ONES[0]))))
        peer.ask("seed", seed=5)
        assert v.read(draw(v, v.wrap(ONES))) == alone, name


def test_samples_differ_even_if_the_argument_is_shared(peer):
    v = strict(peer, randomness="different")
    for name in ["rand_like", "dropout", "native_dropout"]:
        assert distinct(v.read(DRAWS[name](v, tensor(ONES[0])))) == 4, name
    with refused(Code.INVALID_ARGUMENT, "normal_", "not batched"):
        v.call("normal_", tensor(ONES[0]))
    assert np.sort(v.read(v.call("randperm", 9))).tolist() == [list(range(9))] * 4


def test_dropout_that_is_off_is_a_view_and_no_draw(peer):
    v = strict(peer)
    x = v.wrap(ONES)
    v.call("zero_", v.call("dropout", x, 0.5, False))
    assert not np.any(v.read(x))


def test_a_sample_has_its_own_geometry_but_no_item(peer):
    v = strict(peer)
    x = v.wrap(ONES.T.copy(), 1)
    asked = [["sym_size.int", x, -1], ["sym_stride.int", x, 0], ["sym_is_contiguous", x]]
    assert [peer.call(*call, levels=v.levels)[0] for call in asked] == [64, 4, False]
    with refused(Code.INVALID_ARGUMENT, "item()", "batched tensor"):
        v.call("_local_scalar_dense", x)
    with refused(Code.INVALID_ARGUMENT, "resize_", "cannot be resized"):
        v.call("resize_", x, [2])


def test_a_memory_format_is_that_of_a_sample(peer):
    v = strict(peer, 2)
    images = np.arange(240, dtype=np.float32).reshape(2, 3, 2, 4, 5)
    for op in ["clone", "contiguous", "_to_copy"]:
        y = v.call(op, v.wrap(images, 2), kwargs={"memory_format": "channels_last"})
        strides = [peer.call("sym_stride.int", y, d, levels=v.levels)[0] for d in range(4)]
        assert (strides, v.read(y, 2)) == ([60, 1, 15, 3], images.tolist())


def test_as_strided_stays_within_each_sample(peer):
    v = strict(peer, 2)
    x = v.wrap(np.arange(8, dtype=np.float32).reshape(2, 4))
    assert v.read(v.call("as_strided", x, [2], [2], 1)) == [[1, 3], [5, 7]]
    with refused(Code.INVALID_ARGUMENT, "as_strided"):
        v.call("as_strided", v.call("narrow", x, 0, 0, 2), [3], [1])


def test_a_sample_with_no_dimensions_promotes_as_it_would_alone(peer):
    v = strict(peer, 2)
    halves = v.wrap(np.full((2, 2), 35008, np.float16))
    quotient = v.call("div.Tensor", halves, v.wrap(np.float32([70016, 140032])))
    assert v.read(quotient) == [[0.5, 0.5], [0.25, 0.25]]
    peer.call("_assert_tensor_metadata", quotient, [2], None, "float16", levels=v.levels)
    small, wide = tensor(np.int8([75])), v.wrap(np.int64([300, 600]))
    assert v.read(v.call("div.Tensor", small, wide)) == [[0.25], [0.125]]
    assert v.read(v.call("add.Tensor", small, wide)) == [[119], [-93]]
    pairs = v.call("stack", [v.wrap(np.float16([1, 2])), 2.5])
    peer.call("_assert_tensor_metadata", pairs, [2], None, "float16", levels=v.levels)


def test_an_error_says_when_its_shapes_count_the_batch(peer):
    v = strict(peer)
    with refused(Code.INVALID_ARGUMENT, "aten::view", "[4, 64]", "counting vmap's batch"):
        v.call("view", v.wrap(ONES), [5])


def test_a_cpu_sample_with_no_dimensions_goes_with_a_backends_tensors(peer):
    peer.ask("register", key="PrivateUse1", kind="cpu")
    v = strict(peer, 2)

    def there(x):
        return v.call("_to_copy", x, kwargs={"device": "privateuse1"})

    x, scalars = there(v.wrap(np.float32([[1, 2], [3, 4]]))), v.wrap(np.float32([10, 20]))
    assert v.read(v.call("mul.Tensor", scalars, x)) == [[10, 20], [60, 80]]
    first_item = [there(tensor(np.int64([0])))]
    assert v.read(v.call("index_put", x, first_item, tensor(np.float32(7)))) == [[7, 2], [7, 4]]
    assert v.read(v.call("index_put", x, first_item, scalars)) == [[10, 2], [20, 4]]
    assert v.read(v.call("index_select", x, 0, tensor(1, "int64"))) == [[2], [4]]
    y = v.call("expand_as", scalars, x)
    peer.call("_assert_tensor_metadata", y, kwargs={"device": "cpu"}, levels=v.levels)
