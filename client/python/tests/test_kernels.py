import asyncio
import contextvars
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opd
from waiting import PATIENCE, eventually


def host(client, schema, function, key="CPU", **options):
    client.define(schema)
    return client.kernel(schema.partition("(")[0], key, function, **options)


def test_arguments_and_results_follow_the_schema(c):
    def kernel(xs, absent, sizes, *, text, scale):
        assert (absent, sizes, text) == (None, [1, 2], 'a, *) -> "b')
        total = np.asarray(xs[0]).sum()
        return total, [xs[1] * scale, np.int8([1])], np.int64(3), np.array(0.5), xs[0].T.shape

    schema = """t::f(Tensor[] xs, Tensor? absent=None, int[2] sizes=[1, 2], *,
        str text="a, *) -> \\"b", float scale=2) -> (Tensor, Tensor[], int, float, int[])"""
    host(c, schema, kernel)
    total, (scaled, small), *plain = c.ops.t.f([np.float16([1, 2]), np.float32([3])], scale=3)
    assert (total.dtype, total.item(), scaled.tolist(), small.dtype) == ("float16", 3, [9], "int8")
    assert plain == [3, 0.5, [2]]


def test_results_that_do_not_fit_are_an_internal_error(c):
    host(c, "t::two(Tensor x) -> (Tensor, Tensor)", lambda x: x)
    host(c, "t::one(Tensor x) -> Tensor", lambda x: None)
    host(c, "t::odd(Tensor x) -> Tensor", lambda x: {})
    for op, cause in ("two", "a tuple of 2 results"), ("one", "result 0"), ("odd", "type dict"):
        with pytest.raises(opd.Internal, match=cause):
            c.call(f"t::{op}", [1])


@pytest.mark.parametrize("length", [3, 300_000])
def test_writes_by_numpy_and_by_operators_all_reach_the_caller(c, other, length, await_no_handles):
    def kernel(x, step):
        array = np.asarray(x)
        array += step
        x *= 2
        array += 1
        x[0] = 0
        array[1] = x[2].item() + 1

    host(other, "t::bump(Tensor(a!) x, Tensor step) -> ()", kernel)
    x = c.tensor(np.ones(2 * length, "float32"))
    assert c.ops.t.bump(x[::2], np.ones(length, "float32")) is None
    assert x[:6].tolist() == [0, 1, 6, 1, 5, 1]
    with pytest.raises(opd.InvalidArgument, match="argument 'x': the operator writes it"):
        c.ops.t.bump(np.ones(length), 1)
    del x
    await_no_handles()


@pytest.mark.parametrize("data", [True, False])
def test_large_arguments_and_results_leave_nothing_behind(c, data, await_no_handles):
    host(c, "t::twice(Tensor x) -> Tensor", lambda x: x.numpy() * 2, data=data)
    array = np.arange(1 << 20)
    assert np.array_equal(c.ops.t.twice(array).numpy(), array * 2)
    await_no_handles()


def test_a_traceback_reaches_the_caller_and_a_nested_error_keeps_its_code(c):
    def broken(x):
        raise SystemExit("boom \ud800")

    host(c, "t::broken(Tensor x) -> Tensor", broken)
    host(c, "t::nested(Tensor x) -> Tensor", lambda x: c.call("t::absent", x))
    with pytest.raises(opd.Unknown, match=r"(?s)test_kernels.py.*in broken.*SystemExit: boom"):
        c.ops.t.broken([1])
    with pytest.raises(opd.NotFound, match="t::absent") as caught:
        c.ops.t.nested([1])
    assert (caught.value.code, caught.value.name) == (5, "NotFound")


def test_a_borrowed_tensor_ends_with_its_frame_and_a_clone_does_not(c):
    kept = []
    host(c, "t::keep(Tensor x) -> ()", lambda x: kept.extend([x, x[0], x.clone()]))
    c.ops.t.keep([1])
    with pytest.raises(opd.NotFound, match="borrowed by a kernel of t::keep"):
        kept[0].numpy()
    with pytest.raises(opd.NotFound, match="ends when the kernel returns"):
        kept[1].numpy()
    assert kept[2].tolist() == [1]


def test_recursion_through_two_clients_reaches_the_depth_limit(c, other):
    host(c, "t::a(Tensor x, int n) -> Tensor", lambda x, n: c.ops.t.b(x + 1, n) if n else x)
    host(other, "t::b(Tensor x, int n) -> Tensor", lambda x, n: other.ops.t.a(x, n - 1))
    assert c.ops.t.a([0], 120).item() == 120
    with pytest.raises(opd.ResourceExhausted, match="max-depth"):
        c.ops.t.a([0], 200)


def test_a_kernel_outlives_its_registration_object_and_its_client_object(c):
    host(opd.connect(), "t::one(Tensor x) -> int", lambda x: 1)
    gc.collect()
    assert c.ops.t.one([0]) == 1


def test_a_dropped_client_with_nothing_registered_disconnects(c):
    client = opd.connect()
    client.define("t::f(Tensor x) -> ()").remove()
    del client
    eventually(lambda: gc.collect() is None or c.stats()["connections"] == 1)


def test_registrations_stack_and_end_with_their_block(c):
    first = host(c, "t::which(Tensor x) -> int", lambda x: 1)
    with pytest.raises(opd.PermissionDenied):
        c.kernel("t::which", "CPU", lambda x: 2)
    with c.kernel("t::which", "CPU", lambda x: 2, override=True) as second:
        assert c.ops.t.which([0]) == second(None) == 2
        assert c.table("t::which")["CPU"] == {"kind": "kernel", "registration": second.id}
    assert c.ops.t.which([0]) == 1
    first.remove()
    first.remove()
    with pytest.raises(opd.Unimplemented):
        c.ops.t.which([0])


def test_a_fallback_sees_each_call_and_views_keep_their_aliasing(c, other):
    seen = []

    @other.fallback("Python", override=True)
    def layer(frame):
        seen.append((frame.op, frame.keys.highest, repr(frame.args[0])))
        return frame.redispatch()

    x = c.tensor([1, 2])
    with c.include("Python"):
        view = x[1]
        view += 5
        with c.exclude("Python"):
            x.neg()
            with c.include("Python"):
                x.abs()
    assert x.tolist() == [1, 7]
    assert seen == [
        ("aten::select.int", "Python", "tensor([1, 2], dtype=int64)"),
        ("aten::add_.Tensor", "Python", "tensor(2, dtype=int64)"),
        ("aten::abs", "Python", "tensor([1, 7], dtype=int64)"),
    ]


def test_a_redispatch_may_change_arguments_and_keys(c):
    def layer(x, y, *, alpha):
        frame = opd.current_frame()
        with c.exclude(frame.key):
            swapped = frame.redispatch(y, x, keys=frame.keys.below(frame.key))
            return c.call("cat", [swapped, frame.redispatch(alpha=100), x + y])

    with c.kernel("aten::add.Tensor", "Tracer", layer, override=True), c.include("Tracer"):
        assert c.call("add", [1], [2], alpha=10).tolist() == [12, 201, 3]


def test_a_backends_arrays_land_on_that_backend(c):
    c.fallback("PrivateUse1", opd.Frame.redispatch)
    c.kernel("aten::neg", "PrivateUse1", lambda x: x.numpy() * -10)
    y = -(c.tensor([1], device="privateuse1") + 1)
    assert (y.device, y.to("cpu").tolist()) == ("privateuse1", [-20])


def test_key_sets_store_functionalities_and_backends_apart(c):
    keys = opd.KeySet("CPU", "AutogradMeta")
    assert list(keys) == ["CPU", "Meta", "AutogradCPU", "AutogradMeta"]
    assert keys - "AutogradCPU" == keys.below("AutogradCPU") == opd.KeySet(["CPU", "Meta"])
    assert ((keys | "Tracer").highest, (keys & "Tracer").highest) == ("Tracer", "Undefined")
    table = list(c.table("neg"))[1:]
    assert list(opd.KeySet(table)) == table
    with pytest.raises(opd.NotFound, match="'Autograd' is not a runtime key"):
        c.include("Autograd")


def test_a_stuck_kernel_holds_up_only_its_own_stream(c):
    release = threading.Event()
    host(c, "t::stuck(Tensor x) -> bool", lambda x: release.wait(PATIENCE))
    with c.stream(1), c.timeout(0.02), pytest.raises(opd.DeadlineExceeded):
        c.ops.t.stuck([1])

    async def main():
        with c.stream(1):
            stuck = asyncio.create_task(c.aio.call("t::stuck", [1]))
            behind = asyncio.create_task(c.aio.call("neg", [1]))
        await asyncio.sleep(0)
        await c.aio.call("neg", [1])
        assert not behind.done()
        release.set()
        assert await stuck and (await behind).item() == -1

    asyncio.run(main())


def test_an_async_kernel_runs_on_its_loop_unless_that_is_blocked_or_gone(c):
    loops = []

    async def count(x, n):
        loops.append(asyncio.get_running_loop())
        return await c.aio.ops.t.count(await c.aio.call("add", x, 1), n - 1) if n else x

    async def main():
        host(c, "t::count(Tensor x, int n) -> Tensor", count)
        assert (await c.aio.ops.t.count([0], 20)).item() == 20
        assert set(loops) == {asyncio.get_running_loop()}
        assert c.ops.t.count([0], 3).item() == 3

    asyncio.run(main())
    assert c.ops.t.count([0], 3).item() == 3


@pytest.mark.parametrize("length", [3, 300_000])
def test_an_array_is_refused_where_the_operator_writes(c, length):
    host(c, "t::fill.some(Tensor x, Tensor(a!) y) -> Tensor(a!)", lambda x, y: y.copy_(x))
    array = np.ones(length)
    x = c.tensor(array)
    for name, call in [
        ("self", lambda: c.ops.aten.add_(array, 1)),
        ("out", lambda: c.call("add", x, 1, out=array)),
        ("y", lambda: c.ops.t.fill(x, array)),
    ] * 2:
        with pytest.raises(opd.InvalidArgument, match=f"'{name}': the operator writes it"):
            call()
    c.call("add", array, array, out=x)
    assert (x[0].item(), c.ops.t.fill(array, x)[0].item()) == (2, 1)


def test_a_stream_orders_calls_that_take_several_requests(c):
    x = c.tensor(np.zeros(300_000))

    async def main():
        with c.stream(1):
            await asyncio.gather(c.aio.call("add_", x, np.ones(x.shape)), c.aio.call("mul_", x, 5))

    asyncio.run(main())
    assert x[0].item() == 5


def test_a_kernel_sees_what_its_threads_write_with_operators(c):
    def kernel(x):
        with ThreadPoolExecutor() as pool:
            pool.submit(x.mul_, 10).result()
            x.numpy()[0] += 1
            pool.submit(x.mul_, 10).result()

    host(c, "t::grow(Tensor(a!) x) -> ()", kernel)
    x = c.tensor([1, 2])
    c.ops.t.grow(x)
    assert x.tolist() == [110, 200]


@pytest.mark.parametrize("in_frame", [False, True])
def test_a_kernels_threads_may_each_fill_a_part_of_an_argument(c, in_frame):
    def kernel(x, y):
        def fill(i):
            np.asarray(y)[i] = (x[i] * 2).item() + np.asarray(x)[i]

        context = contextvars.copy_context if in_frame else contextvars.Context
        with ThreadPoolExecutor(8) as pool:
            for job in [pool.submit(context().run, fill, i) for i in range(len(x))]:
                job.result()

    host(c, "t::triple(Tensor x, Tensor(a!) y) -> ()", kernel)
    for _ in range(10):
        y = c.tensor(np.zeros(32, "int64"))
        c.ops.t.triple(np.arange(32), y)
        assert y.tolist() == list(range(0, 96, 3))


def test_asarray_is_read_only_where_a_write_would_be_lost(c):
    def kernel(x, y):
        for lost in x[0], y:
            with pytest.raises(ValueError, match="read-only"):
                np.asarray(lost)[...] = 7
        np.asarray(x, "int64")[...] = np.array(y).__iadd__(1)

    host(c, "t::set(Tensor(a!) x, Tensor y) -> ()", kernel)
    x = c.tensor([1, 2])
    c.ops.t.set(x, [3, 4])
    assert x.tolist() == [4, 5]
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 7


def test_a_function_in_place_of_a_name_is_refused(c):
    for register, *names in [c.kernel], [c.kernel, "aten::neg"], [c.fallback]:
        with pytest.raises(TypeError, match="expected a name, got a function"):
            register(*names, lambda x: x)


def train(c, mean, variance):
    batch = np.repeat(np.float32([[0], [4]]), mean.shape[0], axis=1)
    return c.ops.aten.batch_norm(batch, None, None, mean, variance, True, 0.5, 0.0, False)


@pytest.mark.parametrize("channels", [1, 300_000])
def test_batch_norm_updates_shared_statistics_and_refuses_copied_ones(c, channels):
    mean, variance = (c.shared_array((channels,), "float32") for _ in range(2))
    train(c, mean, variance)
    assert (mean[-1], variance[-1]) == (1, 4)
    with pytest.raises(opd.InvalidArgument, match="'running_var': the operator writes it"):
        train(c, mean, variance.copy())
    variance.flags.writeable = False
    with pytest.raises(opd.InvalidArgument, match="'running_var': the operator writes it"):
        train(c, mean, variance)


def test_a_kernel_of_batch_norm_writes_the_statistics(c, other):
    def kernel(x, weight, bias, mean, variance, *_):
        mean.numpy()[:] = 6
        result = opd.current_frame().redispatch()
        variance.numpy()[:] += 1
        return result

    other.kernel("aten::batch_norm", "CPU", kernel, override=True)
    mean, variance = c.tensor([0.0]), c.tensor([0.0])
    train(c, mean, variance)
    assert (mean.tolist(), variance.tolist()) == ([4], [5])
