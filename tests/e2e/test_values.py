"""How values are read by the schema, and how an overload is chosen."""

import math

import numpy as np
import pytest

from harness import DTYPES, Code, array, strided, tensor
from support import await_stats, define, held, msgpack_only, refused, values

pytestmark = pytest.mark.both_wires

EXPLICIT = "CompositeExplicitAutograd"


def received(peer, parameters, *args, **kwargs):
    """The arguments that a kernel with these parameters is given."""
    seen = []
    define(peer, f"t::f({parameters}) -> ()", lambda call: seen.extend(call.args) or [], EXPLICIT)
    peer.call("t::f", *args, kwargs=kwargs)
    return seen


@pytest.mark.parametrize(
    ("type_", "sent", "wanted"),
    [
        ("float", 2, 2.0),
        ("float", {"float": 2}, 2.0),
        ("float", math.inf, math.inf),
        ("int", 2.0, 2),
        ("SymInt", -(2**63), -(2**63)),
        ("Scalar", 2, 2),
        ("Scalar", 2.0, 2.0),
        ("Scalar", True, True),
        ("Scalar", {"float": 2}, 2.0),
        ("int?", None, None),
        ("int[]", [1, 2.0], [1, 2]),
        ("int[2]", 3, [3, 3]),
        ("float[]", [1, 2.5], [1.0, 2.5]),
        ("int[][]", [[1], []], [[1], []]),
        ("str", "\N{SNOWMAN}", "\N{SNOWMAN}"),
        ("str[]", ["a", "", "b"], ["a", "", "b"]),
        ("ScalarType", "bfloat16", "bfloat16"),
        ("Layout", "strided", "strided"),
        ("Device", "privateuse1", "privateuse1"),
        ("MemoryFormat", "contiguous_format", "contiguous_format"),
        ("Tensor", 3, 3),
        ("Tensor", {"float": 3}, 3.0),
        ("Tensor?[]", [None], [None]),
    ],
)
def test_a_value_is_read_by_its_type(peer, type_, sent, wanted):
    assert repr(received(peer, f"{type_} x", sent)) == repr([wanted])


@pytest.mark.parametrize(
    ("type_", "sent"),
    [
        ("int", 2.5),
        ("int", math.nan),
        ("int", 1e19),
        msgpack_only("int", 2**63),
        ("int", None),
        ("int", "1"),
        ("float", [1.0]),
        msgpack_only("float", {"float": "1"}),
        ("bool", "true"),
        ("str", 1),
        ("int[]", [1, None]),
        ("int[]", None),
        ("Scalar", "1"),
        ("ScalarType", "complex64"),
        ("Device", "cuda"),
        ("Layout", "sparse_coo"),
        ("MemoryFormat", "tidy"),
        ("Generator", 1),
        ("Tensor", None),
        ("Tensor", "x"),
        ("Tensor[]", [None]),
    ],
)
def test_a_value_that_does_not_fit_is_named(peer, type_, sent):
    with refused(Code.INVALID_ARGUMENT, "t::f", "culprit"):
        received(peer, f"{type_} culprit", sent)


def test_a_kernel_gets_every_argument_in_order_with_defaults(peer):
    parameters = "int a, int[2] b=1, float c=2, *, ScalarType? d=long, str e='x', int? f=5"
    seen = received(peer, parameters, e="y", a=7, f=None)
    assert repr(seen) == repr([7, [1, 1], 2.0, "int64", "y", None])


@pytest.mark.parametrize(
    ("args", "kwargs", "word"),
    [
        ([[1]], {}, "other"),
        ([[1], [1]], {"alfa": 2}, "alfa"),
        ([[1], [1]], {"other": [1]}, "other"),
        ([[1], [1], 2], {}, "3"),
    ],
    ids=["missing", "unknown", "twice", "keyword-only by position"],
)
def test_a_mistake_in_the_argument_list_is_named(peer, args, kwargs, word):
    with refused(Code.INVALID_ARGUMENT, "aten::add.Tensor", word):
        peer.call("add.Tensor", *args, kwargs=kwargs)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_comes_back_as_it_went(peer, dtype):
    sent = tensor([[0, 1, 1], [1, 0, 1]], dtype)
    assert peer.call("clone", sent) == [sent | {"device": "cpu"}]


@pytest.mark.parametrize(
    ("nested", "dtype", "shape"),
    [
        ([1, 2], "int64", [2]),
        ([[1], [2.5]], "float32", [2, 1]),
        ([1, {"float": 2}], "float32", [2]),
        ([True, False], "bool", [2]),
        ([True, 2], "int64", [2]),
        ([], "float32", [0]),
        ([[], []], "float32", [2, 0]),
    ],
)
def test_nested_arrays_are_read_as_torch_tensor_reads_them(peer, nested, dtype, shape):
    (result,) = peer.call("clone", nested)
    assert (result["dtype"], result["shape"]) == (dtype, shape)


def test_a_bare_number_promotes_as_a_scalar(peer):
    assert peer.call("mul.Tensor", tensor([1], "float16"), 2.5)[0]["dtype"] == "float16"
    assert peer.call("mul.Tensor", tensor(1, "int8"), 2)[0]["dtype"] == "int8"
    assert peer.call("mul.Tensor", tensor([1], "int8"), 2.5)[0]["dtype"] == "float32"


def test_with_strides_the_data_is_the_whole_storage(peer):
    assert values(peer.call("clone", strided(range(8), [2, 2], [1, 4], 2))) == [[2, 6], [3, 7]]


def test_a_meta_tensor_has_no_data(peer):
    meta = {"dtype": "float32", "shape": [1 << 20, 1 << 20], "device": "meta"}
    assert peer.call("neg", meta) == [meta]


BAD_TENSORS = {
    "short data": tensor([1, 2]) | {"shape": [3]},
    "long data": tensor([1, 2]) | {"shape": [1]},
    "no data": {"dtype": "float32", "shape": [1]},
    "no shape": msgpack_only({"dtype": "float32", "data": b"1234"}),
    "no dtype": {"shape": [1], "data": b"1234"},
    "unknown dtype": tensor([1]) | {"dtype": "float"},
    "unknown device": tensor([1], device="cuda"),
    "unknown field": msgpack_only(tensor([1], stride=[1])),
    "negative size": tensor([1]) | {"shape": [-1, -1]},
    "size that overflows": tensor([]) | {"shape": [1 << 62, 4]},
    "past the storage": strided([1, 2], [2], [2]),
    "offset past the storage": strided([1, 2], [2], [1], 1),
    "negative offset": strided([1, 2], [1], [1], -1),
    "negative stride": strided([1, 2], [2], [-1]),
    "stride that overflows": strided([1, 2], [5], [1 << 62]),
    "too few strides": strided([1, 2], [1, 2], [1]),
    "meta with data": tensor([1], device="meta"),
    "values and data": tensor([1]) | {"values": [1]},
    "values of another shape": {"values": [1, 2], "shape": [2, 1]},
    "values that the dtype can't hold": {"values": [256], "dtype": "uint8"},
    "fractions for an integer dtype": {"values": [1.5], "dtype": "int64"},
    "meta with values": {"values": [1], "device": "meta"},
    "ragged": [[1, 2], [3]],
    "uneven depth": [[1], 2],
    "text among numbers": [1, "2"],
}


@pytest.mark.parametrize("bad", BAD_TENSORS.values(), ids=BAD_TENSORS)
def test_a_malformed_tensor_is_refused_by_name(peer, bad):
    with refused(Code.INVALID_ARGUMENT, "aten::neg", "self"):
        peer.call("aten::neg.default", bad)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_take_the_dtype_that_is_named(peer, dtype):
    (result,) = peer.call("clone", {"values": [[1, 0], [0, 1]], "dtype": dtype})
    assert (result["dtype"], array(result).tolist()) == (dtype, [[1, 0], [0, 1]])


def test_empty_values_take_the_rest_of_their_shape_from_the_field(peer):
    assert peer.call("clone", {"values": [], "shape": [0, 3]})[0]["shape"] == [0, 3]


def test_an_id_together_with_data_is_refused(peer):
    peer.ask("put", id=1, tensor=[1.0])
    with refused(Code.INVALID_ARGUMENT, "neg", "'id'", "'data'"):
        peer.call("neg", tensor([1], id=1))


def test_fresh_storage_never_shows_what_was_there_before(peer):
    for size in (100, 100_000, 3_000_000):
        peer.call("full", [size], 7.0, keep=[1])
        peer.ask("free", ids=[1])
        assert not array(peer.call("empty", [size])[0]).any()


def test_sent_data_is_a_snapshot(peer, host):
    peer.call("zeros", [1 << 21], keep=[1])
    before = [peer.send("get", id=1), peer.send("call", op="view", args=[{"id": 1}, [-1]])]
    peer.send("call", op="add_", args=[{"id": 1}, 1])
    peer.send("define", schema="t::written() -> ()")
    await_stats(host, registrations=1)  # the replies stay unread until the write has happened
    assert not array(peer.result(before[0])).any()
    assert not array(peer.result(before[1])[0]).any()
    assert np.all(held(peer, 1))


def define_overloads(peer, **overloads):
    """Defines t::f.NAME(PARAMETERS) for each, with a kernel that returns its name."""
    for name, parameters in overloads.items():
        op = "t::f" if name == "unnamed" else f"t::f.{name}"
        define(peer, f"{op}({parameters}) -> str", lambda _, name=name: [name], EXPLICIT)


def test_the_overload_with_the_fewest_conversions_is_taken(peer):
    define_overloads(peer, unnamed="float x", int="int x", tensor="Tensor x", two="int x, int y")
    assert peer.call("t::f", 1) == ["int"]
    assert peer.call("t::f", 1.0) == ["unnamed"]
    assert peer.call("t::f", tensor([1])) == ["tensor"]
    assert peer.call("t::f", 1, kwargs={"y": 2}) == ["two"]


def test_the_unnamed_overload_wins_a_tie(peer):
    define_overloads(peer, a="int x", unnamed="int y", b="int z")
    assert peer.call("t::f", 1) == ["unnamed"]


def test_any_other_tie_is_an_error_that_names_both(peer):
    define_overloads(peer, a="int x", b="int y")
    with refused(Code.INVALID_ARGUMENT, "t::f.a", "t::f.b"):
        peer.call("t::f", 1)
    with refused(Code.INVALID_ARGUMENT, "call aten::arange.start", "aten::arange.start_step"):
        peer.call("arange", 0, 10)


def test_default_asks_for_the_unnamed_overload_alone(peer):
    define_overloads(peer, unnamed="float x", int="int x", text="str x")
    assert peer.call("t::f.default", 1) == ["unnamed"]
    with refused(Code.INVALID_ARGUMENT, "t::f"):
        peer.call("t::f.default", "a")
    with refused(Code.NOT_FOUND, "add"):
        peer.call("add.default", [1], [1])


def test_when_no_overload_fits_the_error_names_the_operator(peer):
    with refused(Code.INVALID_ARGUMENT, "aten::sum"):
        peer.call("sum", "text")


def test_an_unknown_handle_is_reported_even_without_an_overload(peer):
    with refused(Code.NOT_FOUND, "41"):
        peer.call("sum", {"id": 41})


@pytest.mark.parametrize(
    ("op", "args", "kwargs", "wanted"),
    [
        ("add", [2], {}, [-5, 9]),
        ("add", [2, 3], {}, [-1, 13]),
        ("add", [[1, 2]], {"alpha": 3}, [-4, 13]),
        ("div", [2], {}, [-3.5, 3.5]),
        ("div", [2], {"rounding_mode": None}, [-3.5, 3.5]),
        ("div", [2], {"rounding_mode": "floor"}, [-4, 3]),
        ("div", [[2, 3]], {"rounding_mode": "trunc"}, [-3, 2]),
        ("clamp", [0], {}, [0, 7]),
        ("clamp", [], {"max": 1}, [-7, 1]),
        ("clamp", [0, [5, 6]], {}, [0, 6]),
        ("clamp_min", [[-9, 9]], {}, [-7, 9]),
    ],
)
def test_a_bare_name_finds_one_elementwise_overload(peer, op, args, kwargs, wanted):
    assert values(peer.call(op, [-7, 7], *args, kwargs=kwargs)) == wanted
