"""Keys, backends, modes and autocast."""

import asyncio
import threading

import numpy as np
import pytest

import opd
from waiting import eventually


class Log(opd.Mode):
    def __init__(self, client, seen, label=""):
        super().__init__(client)
        self.seen, self.label = seen, label

    def dispatch(self, frame):
        self.seen.append(self.label + frame.op.removeprefix("aten::"))
        return frame.redispatch()


class Table(opd.Mode):
    @opd.handles("neg", "aten::abs")
    def double(self, frame):
        return frame.redispatch() * 2


def test_a_key_of_ones_own_serves_those_who_include_it(c, other):
    x, seen = other.tensor([1]), []

    def layer(frame):
        keys = frame.keys
        seen.append((keys.highest, keys.below("Python"), keys.below("high") & ["low", "high"]))
        return frame.redispatch(keys=keys.below(frame.key))

    with c.create_key("high", above="Tracer"), c.create_key("low", above="Python"):
        c.fallback("high", layer)
        c.kernel("neg", "low", lambda x: np.asarray([7]))
        assert (-x).tolist() == [-1]
        with other.include("high", "low"):
            assert (-x).tolist() == [7]
            with other.exclude("high", "low"):
                assert (-x).tolist() == [-1]
    assert seen == [("high", opd.KeySet("CPU"), opd.KeySet("low"))]
    with other.include("low"), pytest.raises(opd.NotFound, match="low"):
        x.neg()
    with pytest.raises(opd.FailedPrecondition, match="priority of 'low'"):
        opd.KeySet("CPU", "low").below("Python")
    with pytest.raises(opd.PermissionDenied, match="override"):
        c.create_key("all", everyone=True)


def test_a_named_backend_falls_back_on_the_cpu(c, other):
    c.name_backend("toy", "PrivateUse2")
    c.cpu_fallback("toy")
    c.kernel("neg", "toy", lambda x: x.numpy() * -10)
    x = other.tensor([1]).to("toy")
    y = (-x).abs()
    assert (y.device, y.tolist()) == ("privateuse2", [10])
    assert x.to("toy") is x
    assert {"op": "aten::abs", "key": "PrivateUse2", "calls": 1} in c.stats()["fallbacks"]


def test_modes_nest_and_may_be_entered_again(c):
    x, seen = c.tensor([1]), []
    with Log(c, seen, "a:") as a, Log(c, seen, "b:"):
        with a:
            x.neg()
        x.abs()
        with c.exclude("Python"):
            x.exp()
    x.sin()
    assert seen == ["a:neg", "b:neg", "a:neg", "b:abs", "a:abs"]
    assert (c.stats()["modes"], c.stats()["registrations"], c._host._entries) == (0, 0, {})


def test_a_table_passes_on_what_it_lacks_and_is_inherited(c):
    class Triple(Table):
        def double(self, frame):
            return frame.redispatch() * 3

    x = c.tensor([1])
    for mode, want in (Table(c), [-2, 2, 2]), (Triple(c), [-3, 3, 2]):
        with mode:
            assert [y.item() for y in (-x, abs(x), x + 1)] == want


def test_a_second_handler_is_refused_with_both_names(c):
    class Twice(Table):
        @opd.handles("aten::neg")
        def again(self, frame): ...

    with pytest.raises(opd.AlreadyExists, match=r"Table\.double.*Twice\.again"), Twice(c):
        pass
    assert c.stats()["registrations"] == 0


def test_a_mode_belongs_to_the_threads_and_tasks_that_enter_it(c):
    x, mode = c.tensor([1]), Table(c)
    got = []
    with mode:
        thread = threading.Thread(target=lambda: got.append((-x).item()))
        thread.start()
        thread.join()

    async def task(calls):
        with mode:
            for _ in range(calls):
                got.append((await c.aio.call("neg", x)).item())

    async def main():
        await asyncio.gather(task(1), task(3))

    asyncio.run(main())
    assert (got, c.stats()["modes"]) == ([-1, -2, -2, -2, -2], 0)


def test_a_hosted_mode_serves_other_clients(c, other):
    x = other.tensor([1])
    with other.mode("double"):
        with Table(c).host("double"):
            assert (-x).item() == -2
        with pytest.raises(opd.NotFound, match="unknown mode 'double'"):
            x.neg()


def test_a_kernel_does_not_repeat_the_modes_of_its_caller(c):
    seen = []
    c.define("t::f(Tensor x) -> Tensor")
    c.kernel("t::f", "CompositeImplicitAutograd", lambda x: -x)
    with Log(c, seen):
        c.call("t::f", [1])
    assert seen == ["neg"]


def test_autocast_nests(c):
    x = c.tensor([[1.0]])
    with c.autocast("float16"):
        with c.autocast(None):
            assert (x @ x).dtype == "float32"
            with c.autocast():
                assert "bfloat16" in repr(x @ x)
        assert (x @ x).dtype == "float16"
    with pytest.raises(opd.InvalidArgument, match="got float32"):
        c.autocast("float32")


def test_explain_heeds_the_blocks_around_it(c):
    with Table(c).host("double"), c.mode("double"):
        steps = c.explain("neg", np.ones(100_000))["kernels"]
        assert [layer["name"] for layer in c.layers() if layer["kind"] == "mode"] == ["double"]
    assert [step["mode"] for step in steps if step["mode"]] == ["double"]


def test_a_watch_is_read_until_it_is_removed(c, other):
    with c.watch(op="neg") as watch:
        other.call("abs", [1])
        other.call("neg", [1])
        calls = iter(watch)
        assert (next(calls)["op"], watch.read(), watch.lost) == ("aten::neg", [], 0)
    assert list(calls) == []


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("kind", ["keys", "modes", "levels"])
def test_ctrl_c_as_a_layer_is_made_leaves_none_behind(c, monkeypatch, kind, answered):
    x, connection, made = c.tensor([1, 2]), c._connection, []
    request = connection.request

    def interrupted(*args):
        monkeypatch.setattr(connection, "request", request)
        made.append(request(*args))
        if answered:
            connection.wait(made[0])
        raise KeyboardInterrupt

    make = {
        "keys": lambda: c.create_key("k", everyone=True, override=True),
        "modes": Table(c).__enter__,
        "levels": lambda: opd.vmap(abs)(x),
    }
    monkeypatch.setattr(connection, "request", interrupted)
    with pytest.raises(KeyboardInterrupt):
        make[kind]()
    connection.wait(made[0])
    assert made[0].result() > 0
    eventually(lambda: c.stats()[kind] == 0)
    assert (-x).tolist() == [-1, -2]
