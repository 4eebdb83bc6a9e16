"""Autocast's policies. `./dev conformance` holds its lists of operators to PyTorch's."""

import numpy as np
import pytest

from harness import Code, RpcError, array, from_bfloat16, tensor, to_bfloat16

X = np.float32([[1.001, 2.003], [3.007, 30.07]])


def dtype_of(peer, op, *args, autocast="bfloat16", **fields):
    return peer.call(op, *args, autocast=autocast, **fields)[0]["dtype"]


@pytest.mark.both_wires
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_product_runs_on_rounded_operands(peer, dtype):
    def narrow(x):
        return from_bfloat16(to_bfloat16(x)) if dtype == "bfloat16" else np.float32(np.float16(x))

    [result] = peer.call("mm", tensor(X), tensor(X), autocast=dtype)
    assert result["dtype"] == dtype
    np.testing.assert_array_equal(array(result), narrow(narrow(X) @ narrow(X)))


def test_operands_of_mixed_precision_and_an_optional_one_are_cast(peer):
    x, weight, bias = tensor(X, "float16"), tensor(X, "bfloat16"), tensor(X[0])
    assert dtype_of(peer, "linear", x, weight, bias) == "bfloat16"
    assert dtype_of(peer, "linear", x, weight, None) == "bfloat16"


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_doubles_and_integers_are_left_alone(peer, dtype):
    assert dtype_of(peer, "mm", tensor(X, dtype), tensor(X, dtype)) == dtype


def test_other_devices_are_left_alone(peer):
    x = {"dtype": "float32", "shape": [2, 2], "device": "meta"}
    assert dtype_of(peer, "mm", x, x, include=["AutocastCPU"]) == "float32"


def test_unlisted_operators_and_those_that_write_are_left_alone(peer):
    x = tensor(X)
    assert dtype_of(peer, "mv", x, tensor(X[0])) == "float32"
    assert dtype_of(peer, "addmm_", x, x, x) == "float32"
    assert dtype_of(peer, "mm.out", x, x, kwargs={"out": x}) == "float32"


def test_some_operators_run_in_float32(peer):
    [result] = peer.call("prod", tensor([300, 300], "float16"), autocast="float16")
    assert (result["dtype"], array(result)) == ("float32", 90_000)


def test_some_operators_promote(peer):
    narrow, wide, index = tensor([1, 2], "bfloat16"), tensor([3.001]), tensor([1], "int64")
    assert dtype_of(peer, "cat", [narrow, narrow]) == "bfloat16"
    [result] = peer.call("index_copy", narrow, 0, index, wide, autocast="bfloat16")
    np.testing.assert_array_equal(array(result), np.float32([1, 3.001]))
    with pytest.raises(RpcError, match=r"aten::cat: argument 'tensors'.*a bfloat16") as refusal:
        peer.call("cat", [narrow, narrow], autocast="float16")
    assert refusal.value.code == Code.INVALID_ARGUMENT


def test_the_key_turns_it_on_and_off(peer):
    x = tensor(X)
    assert dtype_of(peer, "mm", x, x, autocast=None) == "float32"
    assert dtype_of(peer, "mm", x, x, autocast=None, include=["AutocastCPU"]) == "bfloat16"
    assert dtype_of(peer, "mm", x, x, exclude=["AutocastCPU"]) == "float32"
    with pytest.raises(RpcError, match="field 'autocast'"):
        dtype_of(peer, "mm", x, x, autocast="float32")


def test_a_handle_keeps_its_dtype_and_elements(peer):
    peer.ask("put", id=1, tensor=tensor(X))
    assert dtype_of(peer, "mm", {"id": 1}, {"id": 1}) == "bfloat16"
    assert peer.ask("get", id=1)["data"] == X.tobytes()


def test_the_calls_of_a_remote_kernel_inherit_it(peer):
    peer.ask("define", schema="demo::square(Tensor x) -> Tensor")
    peer.register(
        lambda invoke: invoke.call("mm", tensor(X), tensor(X)), op="demo::square", key="CPU"
    )
    assert dtype_of(peer, "demo::square", tensor(X), autocast="float16") == "float16"


def test_it_is_off_below_an_operator_that_it_has_cast_for(peer):
    seen = []

    def kernel(invoke):
        seen.append(invoke.args[0]["dtype"])
        return invoke.call("mm", tensor(X), tensor(X))

    peer.register(kernel, op="aten::bmm", key="CPU", override=True)
    assert dtype_of(peer, "bmm", tensor([X]), tensor([X])) == "float32"
    assert seen == ["bfloat16"]
