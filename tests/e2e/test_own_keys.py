"""Keys that clients create, and backends that they name."""

import random

import pytest

from harness import Code, tensor
from support import GO_ON, await_stats, begin, define, refused, values

pytestmark = pytest.mark.both_wires


def tracing_key(peer, trace, name, above="Python", **fields):
    key = peer.ask("create_key", name=name, above=above, **fields)
    peer.register(lambda invoke: trace.append(invoke.key) or GO_ON, key=name)
    return key


def test_a_new_key_falls_through_and_callers_opt_in(peer, host):
    host.ask("create_key", name="Mine", above="Python")
    assert peer.ask("table", op="neg")["Mine"]["kind"] == "fallthrough"
    assert values(peer.call("neg", [1], include=["Mine"])) == [-1]
    host.register(op="neg", key="Mine")
    assert values(peer.call("neg", [1])) == [-1]
    request, invoke = begin(peer, host, "neg", [1], include=["Mine"])
    assert invoke.keys == ["CPU", "Mine"]
    invoke.reply([tensor([7])])
    assert values(peer.result(request)) == [7]


@pytest.mark.flags("--max-keys", 48)
def test_keys_run_in_the_order_that_their_creation_stated(peer):
    chance = random.Random(6)
    trace = []
    order = ["CPU", "BackendSelect", "Python", "Tracer", "FuncTorchBatched"]
    peer.register(lambda _: trace.append("Tracer") or GO_ON, key="Tracer", override=True)
    live = {}
    for step in range(80):
        if live and chance.random() < 0.45:
            name = chance.choice(sorted(live))
            peer.ask("unregister", registration=live.pop(name))
            order.remove(name)
        else:
            name, above = f"K{step}", chance.choice(order)
            live[name] = tracing_key(peer, trace, name, above)
            order.insert(order.index(above) + 1, name)
        included = {name for name in [*live, "Tracer"] if chance.random() < 0.7}
        trace.clear()
        peer.call("neg", [1], include=sorted(included))
        assert trace == [name for name in reversed(order) if name in included]


def test_a_key_below_backend_select_sees_factories(peer):
    trace = []
    tracing_key(peer, trace, "Low", "CPU")
    (made,) = peer.call("zeros", [2], kwargs={"device": "meta"}, include=["Low"])
    assert (trace, made["device"]) == (["Low"], "meta")


def test_a_key_for_everyone_needs_override_and_ends_with_its_client(peer, host):
    with refused(Code.PERMISSION_DENIED, "override"):
        host.ask("create_key", name="All", above="Python", everyone=True)
    host.ask("create_key", name="All", above="Python", everyone=True, override=True)
    host.register(key="All")
    assert values(peer.call("neg", [1], exclude=["All"])) == [-1]
    request, _ = begin(peer, host, "neg", [1])
    host.close()
    with refused(Code.UNAVAILABLE):
        peer.result(request)
    assert values(peer.call("neg", [1])) == [-1]
    with refused(Code.NOT_FOUND, "All"):
        peer.call("neg", [1], include=["All"])


def test_others_need_override_on_a_key_and_lose_their_kernels_with_it(peer, host):
    key = host.ask("create_key", name="Mine", above="Python")
    with refused(Code.PERMISSION_DENIED):
        peer.register(op="neg", key="Mine")
    peer.register(op="neg", key="Mine", override=True)
    peer.register(key="Mine", override=True)
    host.ask("unregister", registration=key)
    await_stats(peer, registrations=0, keys=0)


@pytest.mark.flags("--max-keys", 48)
def test_a_running_call_never_finds_another_key_in_the_place_of_one_that_ended(peer, host):
    trace = []
    old = host.ask("create_key", name="Old", above="Python")
    define(host, "t::slow() -> Tensor", key="CompositeExplicitAutograd")
    request, invoke = begin(peer, host, "t::slow", include=["Old"])
    host.ask("unregister", registration=old)
    for i in range(47):
        tracing_key(host, trace, f"New{i}")
    with refused(Code.RESOURCE_EXHAUSTED, "48"):
        host.ask("create_key", name="Last", above="Python")
    invoke.reply(invoke.call("neg", [1]))
    assert (values(peer.result(request)), trace) == ([-1], [])
    host.ask("create_key", name="Last", above="Python")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"name": "CPU"}, Code.ALREADY_EXISTS),
        ({"name": "meta"}, Code.ALREADY_EXISTS),
        ({"name": "two words"}, Code.INVALID_ARGUMENT),
        ({"name": "x" * 64}, Code.INVALID_ARGUMENT),
        ({"above": "Autograd"}, Code.INVALID_ARGUMENT),
        ({"above": "BatchRule"}, Code.INVALID_ARGUMENT),
        ({"above": "Nothing"}, Code.NOT_FOUND),
    ],
)
def test_a_bad_name_or_place_is_refused(peer, fields, code):
    with refused(code, *fields.values()):
        peer.ask("create_key", **{"name": "Fine", "above": "Python", **fields})


def test_a_backends_name_serves_as_key_and_device_while_its_client_lives(peer, host):
    host.ask("name_backend", name="toy", key="PrivateUse2")
    host.register(key="toy", kind="cpu")
    with refused(Code.ALREADY_EXISTS, "toy"):
        peer.ask("name_backend", name="other", key="PrivateUse2")
    with refused(Code.INVALID_ARGUMENT, "PrivateUse"):
        peer.ask("name_backend", name="other", key="CPU")
    peer.call("ones", [2], kwargs={"device": "toy"}, keep=[1])
    (total,) = peer.call("add", {"id": 1}, tensor([1, 2], device="toy"))
    assert (total["device"], values([total])) == ("privateuse2", [2, 3])
    host.close()
    await_stats(peer, keys=0)
    with refused(Code.UNIMPLEMENTED, "PrivateUse2"):
        peer.call("neg", {"id": 1})
    with refused(Code.INVALID_ARGUMENT, "device"):
        peer.call("ones", [2], kwargs={"device": "toy"})


def test_the_cpu_fallback_counts_what_the_backend_lacks_since_it_was_registered(peer, host):
    x = tensor([1], device="privateuse1")
    with refused(Code.INVALID_ARGUMENT, "PrivateUse"):
        host.register(key="Tracer", kind="cpu", override=True)
    fallback = host.register(key="PrivateUse1", kind="cpu")
    peer.register(lambda _: [x], op="abs", key="PrivateUse1")
    for op in ("exp", "neg", "abs", "neg"):
        assert peer.call(op, x)[0]["device"] == "privateuse1"
    assert peer.ask("stats")["fallbacks"] == [
        {"key": "PrivateUse1", "op": "aten::neg", "calls": 2},
        {"key": "PrivateUse1", "op": "aten::exp", "calls": 1},
    ]
    host.ask("unregister", registration=fallback)
    host.register(key="PrivateUse1", kind="cpu")
    assert not peer.ask("stats").get("fallbacks")
