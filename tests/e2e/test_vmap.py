"""vmap's levels, plumbing and slow fallback, with operators and rules that clients host."""

import numpy as np
import pytest

from harness import Code, array, tensor
from support import GO_ON, await_stats, begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def ref(description):
    return {"id": description["id"]}


class Vmap:
    """A level, inside those of `outer`."""

    def __init__(self, peer, size=2, outer=None, **fields):
        self.peer = peer
        self.level = peer.ask("create_level", size=size, **fields)
        self.levels = [*(outer.levels if outer else []), self.level]

    def call(self, op, *args, **fields):
        results = self.peer.call(op, *args, levels=self.levels, keep=True, **fields)
        return ref(results[0]) if len(results) == 1 else list(map(ref, results))

    def wrap(self, x, dim=0):
        return self.call("opd::batch", tensor(x) if isinstance(x, np.ndarray) else x, dim)

    def unwrap(self, x, dim=0):
        return self.call("opd::unbatch", x, dim)

    def read(self, x, dim=0):
        return held(self.peer, self.unwrap(x, dim)["id"])


def doubling(shapes):
    def kernel(invoke):
        shapes.append(invoke.args[0]["shape"])
        return [tensor(array(invoke.args[0]) * 2)]

    return kernel


@pytest.fixture
def shapes(peer):
    """What the CPU kernel of t::twice has been given."""
    seen = []
    define(peer, "t::twice(Tensor x) -> Tensor", doubling(seen))
    return seen


def twice_rule(invoke):
    x, dim = invoke.args
    return [ref(invoke.call("t::twice", ref(x), keep=True)[0]), dim]


def test_the_slow_fallback_loops_and_is_counted_unless_it_is_forbidden(peer, shapes):
    v = Vmap(peer, 3)
    assert v.read(v.call("t::twice", v.wrap(X, 1))) == (X.T * 2).tolist()
    assert shapes == [[2]] * 3
    assert peer.ask("stats")["fallbacks"] == [{"key": "BatchRule", "op": "t::twice", "calls": 1}]
    series = peer.ask("metrics")["series"]
    assert [(s["op"], s["key"]) for s in series if s["fallbacks"]] == [("t::twice", "BatchRule")]
    strict = Vmap(peer, fallback=False)
    with refused(Code.UNIMPLEMENTED, "t::twice", "forbids"):
        strict.call("t::twice", strict.wrap(X))


@pytest.mark.parametrize(("rule", "seen"), [(None, [[]] * 6), (twice_rule, [[2, 3]])])
def test_levels_nest_over_the_loop_and_over_a_clients_rule(peer, shapes, rule, seen):
    if rule:
        peer.register(rule, op="t::twice", key="BatchRule")
    outer = Vmap(peer)
    inner = Vmap(peer, 3, outer)
    y = inner.call("t::twice", inner.wrap(outer.wrap(X)))
    assert outer.read(inner.unwrap(y), 1) == (X.T * 2).tolist()
    assert shapes == seen


def test_a_rule_has_a_schema_of_pairs(peer):
    peer.ask("define", schema="t::f(Tensor(a!) x, int n=1, *, Tensor?[] ys) -> (Tensor[], int)")
    assert peer.ask("schema", op="t::f", key="BatchRule") == (
        "t::f(Tensor(a!) x, int? x_bdim, int n, *, Tensor?[] ys, int?[] ys_bdim)"
        " -> (Tensor[], int?[], int)"
    )


def test_a_rule_redispatches_to_the_one_that_it_covers_and_then_to_the_loop(peer, shapes):
    order = []
    peer.register(lambda _: order.append(1) or GO_ON, op="t::twice", key="BatchRule")
    again = {"op": "t::twice", "key": "BatchRule", "override": True}
    peer.register(lambda invoke: order.append(2) or invoke.ask("redispatch"), **again)
    v = Vmap(peer)
    assert v.read(v.call("t::twice", v.wrap(X))) == (X * 2).tolist()
    assert (order, shapes) == ([2, 1], [[3]] * 2)
    peer.register(kind="fallthrough", **again)
    v.call("t::twice", v.wrap(X))
    assert (order, len(shapes)) == ([2, 1], 4)


@pytest.mark.parametrize("dim", [1, 2, -3])
def test_a_rule_cannot_make_up_a_batch_dimension(peer, host, dim):
    host.register(op="neg", key="BatchRule", override=True)
    v = Vmap(peer)
    request, invoke = begin(peer, host, "neg", v.wrap(X), levels=v.levels, keep=True)
    with refused(Code.INVALID_ARGUMENT, "aten::neg", "batch size 2"):
        invoke.ask("redispatch", args=[tensor(X), dim])
    with refused(Code.INVALID_ARGUMENT, "aten::neg", "batch dimension"):
        invoke.ask("redispatch", args=[tensor(X), None])
    invoke.reply([tensor(X), dim])
    with refused(Code.INTERNAL, "aten::neg", "batch size 2"):
        peer.result(request)


@pytest.mark.parametrize("key", ["CPU", "BatchRule"])
def test_an_in_place_operator_writes_the_callers_tensor(peer, key):
    def kernel(invoke):
        return [tensor(array(invoke.args[0]) + 1), *invoke.args[1 : 1 + (key == "BatchRule")]]

    define(peer, "t::bump_(Tensor(a!) x, Tensor y) -> Tensor(a!)", kernel, key=key)
    peer.ask("put", id=1, tensor=tensor(X))
    v = Vmap(peer, 3)
    x = v.wrap({"id": 1}, 1)
    assert ref(peer.call("t::bump_", x, [0], levels=v.levels)[0]) == x
    assert held(peer, 1) == (X + 1).tolist()
    with refused(Code.INVALID_ARGUMENT, "t::bump_", "'x'", "not batched"):
        v.call("t::bump_", {"id": 1}, x)


def test_an_in_place_rule_cannot_move_the_batch_dimension(peer, host):
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    define(host, "t::keep_(Tensor(a!) x) -> Tensor(a!)", key="BatchRule")
    peer.ask("put", id=1, tensor=tensor(square))
    v = Vmap(peer)
    request, invoke = begin(peer, host, "t::keep_", v.wrap({"id": 1}, 1), levels=v.levels)
    invoke.reply([tensor(square.T), 0])
    with refused(Code.INTERNAL, "t::keep_", "batch dimension 1"):
        peer.result(request)
    request, invoke = begin(peer, host, "t::keep_", v.wrap({"id": 1}, 1), levels=v.levels)
    invoke.reply([tensor(square), -1])
    peer.result(request)
    assert held(peer, 1) == square.tolist()


def test_levels_nest_up_to_a_limit(peer):
    levels = [peer.ask("create_level", size=1, randomness="different") for _ in range(65)]
    assert values(peer.call("dropout", [1.0], 0.5, False, levels=levels[1:])) == [1]
    with refused(Code.RESOURCE_EXHAUSTED, "aten::randperm", "64 nested"):
        peer.call("randperm", 3, levels=levels)


@pytest.mark.msgpack_only
def test_a_long_list_under_many_levels_lets_the_event_loop_run(peer):
    peer.ask("define", schema="t::f(Tensor[] xs) -> ()")
    peer.ask("put", id=1, tensor=tensor(X))
    levels = [peer.ask("create_level", size=1) for _ in range(64)]
    with refused(Code.DEADLINE_EXCEEDED):
        peer.call("t::f", [{"id": 1}] * 150_000, levels=levels, timeout_ms=25)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("t::f(Tensor x, Tensor[]? ys=None) -> Tensor", "list"),
        ("t::f(Tensor x) -> int", "only tensors"),
        ("t::f(Tensor x) -> Tensor[]", "only tensors"),
        ("t::f(Tensor x) -> ()", "needs a result"),
        ("t::f(Tensor(a) x) -> Tensor(a)", "view"),
        ("t::f(Tensor x, *, Tensor(a!)? out=None) -> Tensor", "out"),
    ],
)
def test_the_slow_fallback_refuses_what_it_cannot_stack(peer, schema, cause):
    define(peer, schema)
    v = Vmap(peer)
    with refused(Code.UNIMPLEMENTED, "t::f", cause):
        v.call("t::f", v.wrap(X))


def test_results_of_different_shapes_are_refused(peer):
    v = Vmap(peer)
    with refused(Code.INVALID_ARGUMENT, "aten::nonzero", "different shapes"):
        v.call("nonzero", v.wrap(X))


def test_an_empty_batch_takes_its_shape_from_meta(peer, shapes):
    v = Vmap(peer, 0)
    x = v.wrap(X[:0])
    with refused(Code.UNIMPLEMENTED, "t::twice", "Meta"):
        v.call("t::twice", x)
    meta = {"dtype": "int8", "shape": [4, 5], "device": "meta"}
    peer.register(lambda _: [meta], op="t::twice", key="Meta")
    got = peer.ask("get", **v.unwrap(v.call("t::twice", x), 1))
    assert (got["dtype"], got["shape"], got["device"], shapes) == ("int8", [4, 0, 5], "cpu", [])


def test_an_output_that_is_not_batched_is_expanded(peer):
    v = Vmap(peer)
    (got,) = peer.call("opd::unbatch", [1, 2, 3], -1, levels=v.levels, keep=True)
    assert (got["shape"], got["strides"]) == ([3, 2], [1, 0])


def test_a_batched_tensor_is_good_only_inside_its_level(peer, host):
    v = Vmap(peer)
    x = v.wrap(X)
    with refused(Code.INVALID_ARGUMENT, "opd::batch", "batch size is 2", "[3, 2]"):
        v.wrap(X.T)
    for method, fields in [
        ("get", x),
        ("get", {**x, "count": 1}),
        ("write", {**x, "data": b"x" * 12}),
    ]:
        with refused(Code.INVALID_ARGUMENT, "batched"):
            peer.ask(method, **fields)
    with refused(Code.INVALID_ARGUMENT, "aten::neg", "batched"):
        peer.call("neg", x, levels=v.levels)
    with refused(Code.INVALID_ARGUMENT, "aten::t", "escaped"):
        v.call("t", x, exclude=["FuncTorchBatched"])
    with refused(Code.NOT_FOUND, "level"):
        host.call("neg", [1], levels=v.levels)
    peer.ask("unregister", registration=v.level)
    later = Vmap(peer)
    for levels in ([], later.levels):
        with refused(Code.INVALID_ARGUMENT, "aten::add", "escaped"):
            peer.call("add", x, later.wrap(X) if levels else 1, levels=levels, keep=True)
    with refused(Code.INVALID_ARGUMENT, "newer"):
        peer.call("neg", [1], levels=later.levels * 2)


@pytest.mark.parametrize(("randomness", "distinct"), [("same", 1), ("different", 2)])
def test_a_clients_random_kernel_follows_the_levels_randomness(peer, randomness, distinct):
    define(peer, "t::noise(Tensor x) -> Tensor", lambda invoke: invoke.call("rand", [3]))
    strict = Vmap(peer)
    for x in (strict.wrap(X), [1]):
        with refused(Code.INVALID_ARGUMENT, "t::noise", "aten::rand", "randomness"):
            strict.call("t::noise", x)
    v = Vmap(peer, randomness=randomness)
    first, second = (v.read(v.call("t::noise", v.wrap(X))) for _ in range(2))
    assert len(set(map(tuple, first))) == distinct and first != second


def test_a_kernel_may_vmap_over_its_borrowed_tensors_and_the_level_ends_with_it(peer, host):
    define(host, "t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, "t::f", tensor(X))
    v = Vmap(invoke)
    x = v.wrap(ref(invoke.args[0]))
    with refused(Code.PERMISSION_DENIED, "read-only"):
        v.call("neg_", x)
    invoke.reply([x])
    with refused(Code.INTERNAL, "t::f", "not inside"):
        peer.result(request)
    await_stats(host, levels=0, handles=0)


def descend(daemon, peer, depth):
    """Calls, under vmap and autocast, through one client's key and another's mode, an operator of a
    third, whose kernel calls a fourth's. Stops at the `depth`th of them, and gives its invoke."""
    hosts = keyed, moded, author, helper = [daemon.connect() for _ in range(4)]
    define(author, "t::outer(Tensor x) -> Tensor")
    define(helper, "t::inner(Tensor x) -> Tensor")
    keyed.ask("create_key", name="K", above="Python")
    keyed.register(op="t::outer", key="K")
    moded.ask("create_mode", name="m")
    moded.register(op="t::outer", key="Python", mode="m")
    v = Vmap(peer, 1)
    layers = {"levels": v.levels, "modes": ["m"], "include": ["K"], "autocast": "float16"}
    request = peer.send("call", op="t::outer", args=[v.wrap(X[1:])], keep=[1], **layers)
    invokes = []
    for host in hosts[: depth + 1]:
        if host is helper:
            invokes[-1].asked = invokes[-1].send(
                "call", op="t::inner", args=[ref(invokes[-1].args[0])]
            )
        elif invokes:
            invokes[-1].reply(GO_ON)
        invokes.append(host.next_invoke())
        Vmap(invokes[-1])
    return v, request, hosts, invokes


def test_the_layers_compose_across_processes(daemon, peer):
    v, request, (_, _, author, _), (*_, outer, inner) = descend(daemon, peer, 3)
    x = ref(inner.args[0])
    assert inner.call("matmul", x, x)[0]["dtype"] == "float32"  # the mode has excluded autocast
    inner.reply(inner.call("matmul", x, x, include=["AutocastCPU"]))
    outer.reply(author.result(outer.asked))
    assert peer.result(request)[0]["dtype"] == "float16"
    assert v.read({"id": 1}) == [50]


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize("fate", ["dies", "hangs"])
def test_a_host_that_dies_or_hangs_leaves_nothing_behind(daemon, peer, depth, fate):
    v, request, hosts, invokes = descend(daemon, peer, depth)
    if fate == "hangs":
        peer.ask("cancel", request=request, stream=1)
    else:
        hosts[depth].close()
        if depth == 3:
            with refused(Code.UNAVAILABLE):
                hosts[2].result(invokes[2].asked)
            invokes[2].fail([Code.UNAVAILABLE, "it went away"])
    with refused(Code.CANCELLED if fate == "hangs" else Code.UNAVAILABLE, "t::outer"):
        peer.result(request)
    await_stats(peer, frames=0, levels=1)
    assert values(peer.call("neg", [1])) == [-1]
    for host in hosts:
        host.close()
    await_stats(peer, keys=0, modes=0, registrations=1)
    assert v.read(v.call("neg", v.wrap(X[1:]))) == (-X[1:]).tolist()
