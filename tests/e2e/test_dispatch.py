"""The key set of a call, and the ways down through it."""

import re

import pytest

from harness import Code, array, tensor
from support import GO_ON, begin, define, refused, values

pytestmark = pytest.mark.both_wires

CPU = tensor([1])
META = {"dtype": "float32", "shape": [1], "device": "meta"}
PRIVATE = tensor([1], device="privateuse1")


@pytest.fixture
def trace():
    return []


@pytest.fixture
def log_at(peer, trace):
    """Puts kernels on t::f that log their key, then go on below unless they are a backend's."""

    def register(*keys, op="t::f", then=None):
        def kernel(invoke):
            trace.append(invoke.key)
            if then:
                return then(invoke)
            return [] if invoke.key in ("CPU", "Meta", "PrivateUse1", "Undefined") else GO_ON

        for key in keys:
            peer.register(kernel, op=op, key=key, override=True)

    peer.ask("define", schema="t::f(Tensor[] xs, Tensor? y=None, Tensor[]? ignored=None) -> ()")
    return register


def skip(peer, key, op="t::f"):
    peer.register(op=op, key=key, kind="fallthrough", override=True)


LAYERS = ["Tracer", "AutocastCPU", "AutogradCPU", "ADInplaceOrView", "BackendSelect", "CPU"]


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, LAYERS[2:]),
        ({"include": ["Tracer", "AutocastCPU"]}, ["AutocastCPU", "Tracer", *LAYERS[2:]]),
        ({"include": ["Tracer"], "exclude": ["Tracer"]}, LAYERS[2:]),
        ({"exclude": ["AutogradMeta"]}, LAYERS[3:]),
        ({"defaults": False}, ["AutocastCPU", "AutogradCPU", "ADInplaceOrView", "CPU"]),
    ],
    ids=["defaults", "include", "exclude wins", "one bit for all Autograd keys", "no defaults"],
)
def test_a_call_goes_down_through_its_keys(peer, log_at, trace, fields, wanted):
    log_at(*LAYERS)
    peer.call("t::f", [CPU], **fields)
    assert trace == wanted


@pytest.mark.parametrize(
    ("args", "fields", "wanted"),
    [
        ([[CPU, META]], {}, "Meta"),
        ([[CPU], PRIVATE], {}, "PrivateUse1"),
        ([[CPU], None, [META]], {}, "CPU"),
        ([[CPU]], {"include": ["Meta"]}, "Meta"),
        ([[]], {}, "Undefined"),
        ([[CPU]], {"exclude": ["Meta"]}, "Undefined"),
    ],
)
def test_the_highest_backend_is_selected(peer, log_at, trace, args, fields, wanted):
    log_at("CompositeExplicitAutograd")
    peer.call("t::f", *args, **fields)
    assert trace == [wanted]


def test_a_kernel_receives_the_masked_set_lowest_first(peer, log_at):
    seen = []
    log_at("CPU", then=lambda invoke: seen.append(invoke.keys) or [])
    log_at("AutogradCPU", then=lambda invoke: seen.append(invoke.keys) or GO_ON)
    peer.call("t::f", [CPU])
    assert seen == [["CPU", "AutogradCPU"], ["CPU"]]


def test_a_fallthrough_masks_its_own_backend_alone(peer, log_at, trace):
    log_at("Autograd", "CPU", "Meta")
    skip(peer, "AutogradCPU")
    peer.call("t::f", [CPU])
    peer.call("t::f", [CPU, META])
    assert trace == ["CPU", "AutogradMeta", "Meta"]


def test_a_fallthrough_on_meta_leads_to_undefined_and_not_to_the_cpu(peer, log_at):
    log_at("CPU")
    skip(peer, "Meta")
    with refused(Code.UNIMPLEMENTED, "t::f", "Undefined"):
        peer.call("t::f", [CPU, META])


def test_an_empty_slot_is_an_error_and_is_not_skipped(peer, log_at):
    log_at("CPU")
    for other, key in ((PRIVATE, "PrivateUse1"), (META, "Meta")):
        with refused(Code.UNIMPLEMENTED, "t::f", key):
            peer.call("t::f", [CPU, other])


def test_a_fallthrough_hides_one_operator_from_a_fallback(peer):
    seen = []
    peer.register(lambda invoke: seen.append(invoke.op) or GO_ON, key="Tracer", override=True)
    skip(peer, "Tracer", "neg")
    for op in ("neg", "abs"):
        peer.call(op, CPU, include=["Tracer"])
    peer.call("exp", CPU)
    assert seen == ["aten::abs"]


def test_an_alias_key_is_no_member_of_a_set(peer):
    with refused(Code.INVALID_ARGUMENT, "CompositeImplicitAutograd"):
        peer.call("neg", CPU, include=["CompositeImplicitAutograd"])


def test_a_redispatch_reads_the_table_and_the_mask_afresh(peer, log_at, trace):
    def change_the_table(_):
        skip(peer, "ADInplaceOrView")
        log_at("CPU")
        return GO_ON

    log_at("ADInplaceOrView")
    log_at("AutogradCPU", then=change_the_table)
    # The call holds stream 1, which leaves stream 0 to the registrations.
    peer.call("t::f", [CPU], stream=1)
    assert trace == ["AutogradCPU", "CPU"]


def test_a_redispatch_takes_no_keys_from_its_arguments(peer, log_at, trace):
    log_at("CPU", "Meta")
    log_at("AutogradCPU", then=lambda invoke: invoke.ask("redispatch", args=[[META]]))
    peer.call("t::f", [CPU])
    assert trace == ["AutogradCPU", "CPU"]


def test_a_redispatch_with_keys_goes_to_exactly_those(peer, log_at, trace):
    log_at("CPU", "Meta", "ADInplaceOrView", "Tracer")
    log_at("AutogradCPU", then=lambda invoke: invoke.ask("redispatch", keys=["Tracer", "Meta"]))
    peer.call("t::f", [CPU], exclude=["Tracer"])
    assert trace == ["AutogradCPU", "Tracer", "Meta"]


def test_calling_afresh_runs_the_higher_keys_again(peer, log_at, trace):
    log_at("AutogradCPU", "CPU")
    log_at(
        "ADInplaceOrView",
        then=lambda invoke: invoke.call("t::f", [CPU], exclude=["ADInplaceOrView"]),
    )
    peer.call("t::f", [CPU])
    assert trace == ["AutogradCPU", "ADInplaceOrView", "AutogradCPU", "CPU"]


def test_the_local_sets_hold_for_nested_calls_in_other_clients(peer, host):
    define(host, "t::f(Tensor x) -> ()")
    seen = []
    for key in ("Tracer", "AutogradCPU"):
        host.register(lambda call: seen.append(call.key) or GO_ON, op="neg", key=key, override=True)
    _, invoke = begin(peer, host, "t::f", CPU, include=["Tracer"], exclude=["AutogradCPU"])

    def keys_of(call, **fields):
        seen.clear()
        call("neg", CPU, **fields)
        return seen

    assert keys_of(invoke.call) == ["Tracer"]
    assert keys_of(invoke.call, include=["AutogradCPU"]) == ["Tracer", "AutogradCPU"]
    assert keys_of(invoke.call, exclude=["Tracer"]) == []
    assert keys_of(invoke.call, defaults=False) == ["AutogradCPU"]
    assert keys_of(invoke.call) == ["Tracer"]
    assert keys_of(host.call) == ["AutogradCPU"]


def test_a_factory_goes_to_the_backend_of_its_device(peer):
    assert peer.call("zeros", [1]) == [tensor([0], device="cpu")]
    assert peer.call("zeros", [1], kwargs={"device": "meta"}) == [META]
    with refused(Code.UNIMPLEMENTED, "PrivateUse2"):
        peer.call("empty", [1], kwargs={"device": "privateuse2"})
    with refused(Code.UNIMPLEMENTED, "Undefined"):
        peer.call("empty", [1], exclude=["BackendSelect"])


def test_a_redispatch_at_a_backend_runs_what_is_covered_there(peer):
    def append(digit):
        return lambda invoke: [tensor(array(invoke.ask("redispatch")[0]) * 10 + digit)]

    for digit in (2, 3):
        peer.register(append(digit), op="abs", key="CPU", override=True)
    assert values(peer.call("abs", tensor([-1]))) == [123]


def test_a_redispatch_with_nothing_beneath_is_unimplemented(peer, log_at):
    log_at("CPU", then=lambda _: GO_ON)
    with refused(Code.UNIMPLEMENTED, "t::f"):
        peer.call("t::f", [CPU])


def test_a_private_backend_falls_back_to_the_cpu_and_keeps_its_device(peer):
    peer.register(lambda _: GO_ON, key="PrivateUse1")
    assert peer.call("add", PRIVATE, PRIVATE) == [tensor([2], device="privateuse1")]
    assert peer.call("ones", [1], kwargs={"device": "privateuse1"}) == [PRIVATE]
    peer.ask("put", id=1, tensor=PRIVATE)
    assert peer.call("view", {"id": 1}, [1, 1], keep=[2])[0]["device"] == "privateuse1"
    peer.call("add_", {"id": 2}, 4)
    assert peer.ask("get", id=1) == tensor([5], device="privateuse1")


def test_a_scalar_form_of_arithmetic_reaches_a_kernel_of_the_tensor_form(peer):
    names = [
        "add",
        "sub",
        "mul",
        "div",
        "remainder",
        "fmod",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    ]
    for op in *(f"{name}.Tensor" for name in names), "floor_divide.default":
        peer.register(lambda _: [tensor([9], device="privateuse1")], op=op, key="PrivateUse1")
        assert values(peer.call(op.partition(".")[0], PRIVATE, 2)) == [9]


def test_every_scalar_composite_finds_its_tensor_form(peer):
    arithmetic = re.compile(
        r"aten::(add|sub|mul|div|floor_divide|remainder|fmod|bitwise_.*)_?\.Scalar"
    )
    for op in filter(arithmetic.match, peer.ask("ops")):
        x = tensor([7], "float32" if "div" in op else "int64")
        kwargs = {"Scalar_out": {"out": x}, "Scalar_mode": {"rounding_mode": "floor"}}
        fields = {"kwargs": kwargs.get(op.partition(".")[2], {})}
        other = op.replace("floor_divide.Scalar", "floor_divide").replace("Scalar", "Tensor")
        assert peer.call(op, x, 2, **fields) == peer.call(other, x, [2], **fields)


def test_a_clients_cpu_kernel_serves_a_private_backend_too(peer):
    peer.register(lambda _: GO_ON, key="PrivateUse1")
    define(peer, "t::g(Tensor x) -> Tensor", lambda _: [tensor([9])])
    assert peer.call("t::g", PRIVATE) == [tensor([9], device="privateuse1")]
