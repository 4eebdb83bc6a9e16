"""Stacks of handlers under the Python key."""

import pytest

from harness import Code, RpcError, tensor
from support import GO_ON, await_stats, begin, define, refused, values

pytestmark = pytest.mark.both_wires


@pytest.fixture
def trace():
    return []


@pytest.fixture
def mode(peer, trace):
    """Makes a mode that logs each call, and then goes on."""

    def make(name, then=lambda _: GO_ON, /, **fields):
        def handler(invoke):
            trace.append(f"{name} {invoke.op.removeprefix('aten::')}")
            return then(invoke)

        peer.ask("create_mode", name=name)
        peer.register(handler, key="Python", mode=name, **fields)

    return make


def afresh(invoke):
    return invoke.call(invoke.op, {"id": invoke.args[0]["id"]})


@pytest.mark.parametrize("then", [lambda _: GO_ON, afresh, lambda invoke: invoke.ask("redispatch")])
def test_the_newest_mode_runs_first_and_each_way_down_reaches_the_next(peer, mode, trace, then):
    mode("old", then)
    mode("new", then)
    assert values(peer.call("neg", [1], modes=["old", "new", "old"])) == [-1]
    assert trace == ["old neg", "new neg", "old neg"]


def test_a_mode_sees_factories_and_older_modes_see_its_calls(peer, mode, trace):
    mode("old")
    mode("new", lambda invoke: invoke.call("neg", [1]))
    assert values(peer.call("zeros", [1], modes=["old", "new"])) == [-1]
    assert trace == ["new zeros", "old neg"]


def test_keys_above_python_run_once_however_many_modes_there_are(peer, mode, trace):
    peer.register(lambda _: trace.append("grad") or GO_ON, key="AutogradCPU", override=True)
    mode("a", afresh)
    mode("b", afresh)
    peer.call("neg", [1], modes=["a", "b"])
    assert trace == ["grad", "b neg", "a neg"]


@pytest.mark.parametrize(
    ("key", "exclude", "seen"),
    [
        ("CompositeExplicitAutograd", [], "m t::f"),
        ("CompositeImplicitAutograd", [], "m neg"),
        ("CompositeImplicitAutograd", ["AutogradCPU"], "m t::f"),
    ],
)
def test_only_an_implicit_composite_shows_its_pieces(peer, mode, trace, key, exclude, seen):
    define(peer, "t::f(Tensor x) -> Tensor", lambda invoke: invoke.call("neg", [1]), key=key)
    mode("m")
    peer.call("t::f", [1], modes=["m"], exclude=exclude)
    assert trace == [seen]


def test_an_exclusion_or_a_fallthrough_hides_a_call(peer, mode, trace):
    mode("m")
    peer.call("neg", [1], modes=["m"], exclude=["Python"])
    peer.register(op="abs", key="Python", kind="fallthrough", override=True)
    peer.call("abs", [1], modes=["m"])
    assert trace == []


def test_a_table_serves_its_operators_and_passes_the_rest_on(peer, mode, trace):
    mode("all")
    mode("some", op="neg", name="negate")
    peer.register(lambda _: [tensor([5])], key="Python", mode="all", op="abs")
    results = [peer.call(op, [1], modes=["all", "some"]) for op in ("neg", "sign", "abs")]
    assert list(map(values, results)) == [[-1], [1], [5]]
    assert trace == ["some neg", "all neg", "all sign"]
    with refused(Code.ALREADY_EXISTS, "'some'", "aten::neg", "'negate'", "'again'"):
        peer.register(key="Python", mode="some", op="neg", name="again")


def test_only_its_creator_gives_a_mode_handlers_and_anyone_may_use_it(peer, host):
    host.ask("create_mode", name="m")
    with refused(Code.ALREADY_EXISTS, "'m'"):
        peer.ask("create_mode", name="m")
    with refused(Code.PERMISSION_DENIED, "'m'"):
        peer.register(key="Python", mode="m", override=True)
    with refused(Code.INVALID_ARGUMENT, "Python"):
        host.register(key="CPU", mode="m")
    host.register(key="Python", mode="m")
    request, invoke = begin(peer, host, "neg", [1], modes=["m"])
    invoke.fail("no")
    with pytest.raises(RpcError, match="aten::neg: no"):
        peer.result(request)
    assert values(peer.call("neg", [1])) == [-1]


def test_a_mode_that_has_ended_fails_the_calls_that_still_name_it(daemon, peer, host):
    other = daemon.connect()
    other.ask("create_mode", name="gone")
    other.register(key="Python", mode="gone")
    host.ask("create_mode", name="m")
    host.register(key="Python", mode="m")
    request, invoke = begin(peer, host, "neg", [1], modes=["gone", "m"])
    other.close()
    await_stats(host, modes=1, registrations=2)
    invoke.reply(GO_ON)
    with refused(Code.UNAVAILABLE, "aten::neg", "'gone'"):
        peer.result(request)
    with refused(Code.NOT_FOUND, "'gone'"):
        peer.call("neg", [1], modes=["gone"])


def test_a_handler_may_pass_on_the_none_that_an_output_mask_asks_for(peer, mode):
    mode("passing", lambda invoke: invoke.ask("redispatch"))
    mode("dropping", lambda _: [None, None, None])
    row, one = tensor([[1, 2]]), tensor([[1]])
    args = [row, row, [2], one, one, None, None, [True, False, False]]
    results = peer.call("native_layer_norm_backward", *args, modes=["passing"])
    assert [result and result["shape"] for result in results] == [[1, 2], None, None]
    with pytest.raises(RpcError, match="result 0: expected Tensor, got None"):
        peer.call("native_layer_norm_backward", *args, modes=["dropping"])


@pytest.mark.msgpack_only
@pytest.mark.flags("--max-depth", "1024")
def test_the_deepest_chain_of_handlers_fits_on_the_stack(peer):
    peer.ask("create_mode", name="m")
    peer.register(lambda _: GO_ON, key="Python", mode="m")
    with refused(Code.RESOURCE_EXHAUSTED, "max-depth"):
        peer.call("neg", [1], modes=["m"] * 1024)
