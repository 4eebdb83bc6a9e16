"""`explain` says what a call then runs, and `layers` what there is to name."""

import os
import random
from pathlib import Path

import pytest

from harness import Code, RpcError, tensor
from support import GO_ON, define, refused, values

X = tensor([1, 2])


def steps(listed):
    return [(step["key"], step["kind"]) for step in listed]


@pytest.mark.both_wires
def test_it_gives_the_overload_the_keys_and_whose_each_step_is(peer, host):
    host.ask("create_key", name="profiler", above="Python")
    profiler = host.register(key="profiler")  # It would never answer.
    skip = host.register(op="add.Tensor", key="Autograd", kind="fallthrough", override=True)
    told = peer.ask("explain", op="add", args=[X, X], include=["profiler"])
    assert told["op"] == "aten::add.Tensor"
    assert told["from_arguments"] == ["CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU"]
    assert told["included"] == ["BackendSelect", "profiler", "ADInplaceOrView"]
    assert told["keys"] == ["CPU", "profiler"]
    assert steps(told["masked"]) == [
        ("AutocastCPU", "excluded"),
        ("AutogradCPU", "fallthrough"),
        ("ADInplaceOrView", "fallthrough"),
        ("BackendSelect", "fallthrough"),
    ]
    masked, (first, last) = told["masked"][1], told["kernels"]
    assert (masked["registration"], masked["registered_at"]) == (skip, "Autograd")
    assert (first["registration"], first["fallback"]) == (profiler, True)
    assert first["owner"] == masked["owner"]
    assert (first["owner"]["kind"], first["owner"]["pid"]) == ("client", os.getpid())
    assert first["owner"]["process"] + "\n" == Path("/proc/self/comm").read_text()
    assert (last["key"], last["registration"], last["owner"]["kind"]) == ("CPU", None, "built in")


def test_it_runs_nothing_and_refuses_what_a_call_would(peer):
    peer.ask("put", id=1, tensor=X)
    peer.ask("explain", op="add_", args=[{"id": 1}, X])
    assert values(peer.call("clone", {"id": 1})) == [1, 2]
    with refused(Code.NOT_FOUND, "aten::neg", "argument 'self'"):
        peer.ask("explain", op="neg", args=[{"id": 2}])
    with refused(Code.NOT_FOUND, "unknown mode 'm'"):
        peer.ask("explain", op="neg", args=[X], modes=["m"])


def test_it_follows_a_factory_to_the_cpu_fallback(peer):
    asked = {"op": "ones", "args": [[2]], "kwargs": {"device": "privateuse1"}}
    peer.register(key="PrivateUse1", op="ones", kind="cpu")
    assert steps(peer.ask("explain", **asked)["kernels"]) == [
        ("BackendSelect", "backend_select"),
        ("PrivateUse1", "cpu"),
        ("CPU", "kernel"),
    ]


def test_it_follows_vmap_to_a_rule_only_for_a_batched_argument(peer):
    define(peer, "demo::f(Tensor x) -> Tensor")
    levels = [peer.ask("create_level", size=2)]
    peer.call("opd::batch", X, levels=levels, keep=[1])

    def kernels(x):
        return steps(peer.ask("explain", op="demo::f", args=[x], levels=levels)["kernels"])

    assert kernels(X) == [("FuncTorchBatched", "vmap"), ("CPU", "kernel")]
    assert kernels({"id": 1})[1:] == [("BatchRule", "loop")]
    peer.register(op="demo::f", key="BatchRule")
    assert kernels({"id": 1})[1:] == [("BatchRule", "kernel"), ("BatchRule", "loop")]


def test_a_library_is_an_owner(start, build):
    peer = start("--load", build / "examples" / "librotary.so").connect()
    (op,) = [name for name in peer.ask("ops") if "rotary" in name]
    count = peer.ask("schema", op=op).partition("->")[0].count("Tensor")
    told = peer.ask("explain", op=op, args=[X] * count)
    assert told["kernels"][0]["owner"]["kind"] == "library"


BUILT_IN = ["BackendSelect", "Python", "ADInplaceOrView", "AutogradCPU", "Tracer"]
BACKENDS = ["CPU", "PrivateUse1", "Meta"]
ALIASES = ["Autograd", "CompositeExplicitAutograd", "CompositeImplicitAutograd"]
FACTORY = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"


def test_it_agrees_with_what_runs(peer):
    chance = random.Random(6)
    ran = []
    seen = set()

    def kernel(invoke):
        ran.append((invoke.registration, invoke.key, invoke.keys))
        return GO_ON

    def some(items, most):
        return chance.sample(items, chance.randint(0, most))

    peer.ask("define", schema="demo::f(Tensor[] x) -> ()")
    peer.ask("define", schema=f"demo::make(Tensor[] x, *, {FACTORY}) -> ()")
    ops = ["demo::f", "demo::make"]
    for each, device in enumerate(["cpu", "privateuse1", "meta"], 1):
        peer.ask("allocate", id=each, dtype="float32", shape=[1], device=device)
    for _ in range(24):
        made, keys, modes = [], list(BUILT_IN), ["m0", "m1", "m2"]
        for name in ("k0", "k1", "k2"):
            made.append(peer.ask("create_key", name=name, above=chance.choice([*keys, "CPU"])))
            keys.append(name)
        for name in modes:
            made.append(peer.ask("create_mode", name=name))
            for op in some([*ops, None], 2):
                peer.register(kernel, key="Python", mode=name, op=op)
        for _ in range(chance.randint(0, 16)):
            key = chance.choice(keys + BACKENDS + ALIASES)
            kind = chance.choice(["kernel"] * 3 + ["fallthrough"] + ["cpu"] * 3 * ("Use" in key))
            op = chance.choice([*ops, None])
            made.append(peer.register(kernel, op=op, key=key, kind=kind, override=True))
        for _ in range(8):
            fields = {
                "op": (op := chance.choice(ops)),
                "args": [[{"id": each} for each in some([1, 2, 3], 2)]],
                "kwargs": {"device": chance.choice(["cpu", "meta"])} if op == ops[1] else {},
                "include": some(keys, 5),
                "exclude": some(keys, 2),
                "modes": chance.choices(modes, k=chance.randint(0, 3)),
            }
            ran.clear()
            told = peer.ask("explain", **fields)
            assert not ran
            with pytest.raises(RpcError, match="no kernel"):  # Every kernel passes it on.
                peer.ask("call", **fields)
            hosted = [step for step in told["kernels"] if step["kind"] == "kernel"]
            assert [(s["registration"], s["key"]) for s in hosted] == [r[:2] for r in ran], fields
            if told["kernels"][0]["kind"] == "kernel":
                assert told["keys"] == ran[0][2]
            seen |= {step["mode"] or step["kind"] for step in told["kernels"]} | set(told["keys"])
        for registration in reversed(made):
            peer.ask("unregister", registration=registration)
    assert seen >= {"kernel", "none", "modes", "backend_select", "cpu", "m0", "k0"}


@pytest.mark.both_wires
def test_layers_lists_keys_backends_and_modes_by_priority(peer, host):
    host.ask("create_key", name="log", above="Python", everyone=True, override=True)
    host.ask("name_backend", name="npu", key="PrivateUse2")
    peer.ask("create_mode", name="count")
    layers = peer.ask("layers")
    assert (layers[0]["name"], layers[-1]["name"]) == ("FuncTorchBatched", "CPU")
    made = [layer for layer in layers if layer["owner"]["kind"] == "client"]
    assert [(m["kind"], m["name"], m["key"], m["everyone"]) for m in made] == [
        ("key", "log", "log", True),
        ("mode", "count", "Python", False),
        ("backend", "npu", "PrivateUse2", False),
    ]
    assert made[0]["owner"] == made[2]["owner"] != made[1]["owner"]
