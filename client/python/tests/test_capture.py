"""@opd.capture: a replay must do just what running the function would."""

import gc
import random
import threading
import types

import numpy as np
import pytest

import opd
from waiting import eventually


def counts(f):
    return f.captures, f.replays


def test_a_replay_is_one_request(c, monkeypatch):
    w = c.tensor([[1.0, 2], [3, 4]])
    f = opd.capture(lambda x, by: {"y": ((x @ w).relu() * by).sum(0), "rest": (x, w, by, "s")})
    x = c.tensor([[1.0, -1], [1, 1]])
    f(c.tensor([[0.0, 0], [0, 0]]), 2)
    sent, request = [], c._connection.request
    monkeypatch.setattr(c._connection, "request", lambda *a: sent.append(a[0]) or request(*a))
    got = f(x, 2)
    assert sent == ["call"]
    assert got["y"].tolist() == [8, 12]
    assert [id(t) for t in got["rest"][:2]] == [id(x), id(w)]
    assert got["rest"][2:] == (2, "s")


@pytest.mark.parametrize(
    "read",
    [
        lambda x: bool(x.sum() > 0),
        lambda x: x.tolist()[0] > 0,
        lambda x: x.equal(x.abs()),
        lambda x: len((x > 0).nonzero()) > 0,
        lambda x: x[x > 0].shape != (0,),
        lambda x: len(x[x > 0].unbind()) > 0,
        lambda x: "-" not in repr(x),
    ],
)
def test_whatever_was_read_is_guarded(c, read):
    f = opd.capture(lambda x: x * 2 if read(x) else x * 3)
    assert [f(c.tensor([v])).item() for v in (1.0, -1.0, 1.0, -1.0)] == [2, -3, 2, -3]
    assert counts(f) == (2, 2)


def test_dtypes_shapes_strides_and_python_values_choose_the_program(c):
    f = opd.capture(lambda x, n: x * n + x.stride()[0] + len(x))
    square = c.tensor([[1, 2], [3, 4]])
    for _ in range(2):
        for x in square, square.T, square[:1], square.to("float64"):
            for n in 1, 1.0, True:
                got, wanted = f(x, n), f.__wrapped__(x, n)
                assert (got.dtype, got.tolist()) == (wanted.dtype, wanted.tolist())
    assert counts(f) == (12, 12)


def test_an_argument_is_told_apart_from_the_same_tensor_reached_otherwise(c):
    held = {"w": c.tensor([2.0])}
    a, b = c.tensor([3.0]), c.tensor([5.0])
    f = opd.capture(lambda x: x * held["w"])
    assert (f(held["w"]).item(), f(a).item(), f(b).item(), counts(f)) == (4, 6, 10, (2, 1))
    g = opd.capture(lambda x, y: x - y + (x is y) + 10 * (x is b))
    assert [g(*pair).item() for pair in [(a, a), (b, a), (a, b), (b, b)] * 2] == [1, 12, -2, 11] * 2


def test_tensors_from_outside_are_live(c):
    w, scale = c.tensor([1.0]), 1
    f = opd.capture(lambda x: (x + w).sum() * scale)
    x = c.tensor([1.0])
    assert f(x).item() == 2
    w += 1
    assert (f(x).item(), f.replays) == (3, 1)
    w.resize_(2).fill_(4)
    assert f(x).item() == 10
    w = c.tensor([7.0])
    assert f(x).item() == 8
    scale = 2
    assert f(x).item() == 16
    w.free()
    with pytest.raises(opd.NotFound):
        f(x)


def test_an_argument_may_be_passed_on_by_keyword(c):
    f = opd.capture(lambda x, y: x.clamp(max=y))
    assert [f(c.tensor([5.0]), c.tensor([v])).item() for v in (1.0, 2.0)] == [1, 2]
    assert counts(f) == (1, 1)


def test_a_method_follows_its_attributes(c):
    class Layer:
        def __init__(self):
            self.weights, self.by = [c.tensor([1.0])], 2

        @opd.capture
        def forward(self, x):
            return (x + self.weights[0]) * self.by

    layer, x = Layer(), c.tensor([1.0])
    assert [layer.forward(x).item() for _ in range(2)] == [4, 4]
    layer.by = 3
    assert layer.forward(x).item() == 6
    old, layer.weights[0] = layer.weights[0], c.tensor([2.0])
    assert (layer.forward(x).item(), old.item(), counts(Layer.forward)) == (9, 1, (3, 1))


def test_each_replay_has_its_own_constants(c):
    @opd.capture
    def f(x):
        return c.tensor([1.0, 2]).add_(x) + np.ones(2, "float32"), c.tensor([5, 6])[1:]

    for _ in range(3):
        total, constant = f(c.tensor([1.0, 1]))
        assert (total.tolist(), constant.tolist()) == ([3, 4], [6])
        constant += 1
    assert counts(f) == (1, 2)


def test_a_replay_that_fails_leaves_no_write_and_no_draw(c):
    def step(x, index):
        x[1:] += 1
        noise = c.ops.aten.rand([2])
        try:
            return noise + x.index_select(0, index) * (2 if x[1] > 2 else 3)
        except opd.Error:
            return noise

    def run(f):
        c.manual_seed(1)
        x = c.tensor([0.0, 0])
        return [f(x, c.tensor([i])).tolist() for i in (0, 1, 1, 9, 1)], x.tolist()

    f = opd.capture(step)
    assert run(f) == run(step)
    assert counts(f) == (2, 2)


def test_a_replay_that_fails_undoes_a_write_through_an_expanded_view(c):
    @opd.capture
    def f(x):
        before = x.clone()
        x.expand(2, 1).fill_(0)
        return before + (1 if before > 0 else -1)

    assert [f(c.tensor([v])).item() for v in (1.0, -5.0)] == [2, -6]


@pytest.mark.flags("--max-memory=2M")
def test_a_replay_keeps_one_copy_of_what_it_writes_again_and_again(c):
    @opd.capture
    def f(x):
        for _ in range(20):
            x += 1
            x[:-1].mul_(1)
        return bool(x[0] < 50)

    x = c.ops.aten.zeros([1 << 16])
    assert ([f(x) for _ in range(3)], x[0].item(), x[-1].item()) == ([True, True, False], 60, 60)
    assert counts(f) == (2, 1)


def test_the_callers_layers_apply(c):
    class Negating(opd.Mode):
        @opd.handles("aten::relu")
        def relu(self, frame):
            return -frame.redispatch()

    f = opd.capture(lambda x: (x @ x).relu())
    x = c.tensor([[2.0]])
    for _ in range(2):
        assert f(x).item() == 4
        with c.autocast("float16"):
            assert f(x).dtype == "float16"
        assert opd.vmap(f)(x[None]).tolist() == [[[4]]]
    with Negating(c):
        assert [f(x).item(), f(x).item()] == [-4, -4]
    with c.kernel("aten::relu", "CPU", lambda x: x + 1, override=True):
        assert f(x).item() == 5
    assert counts(f) == (3, 4)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def under(layer, function):
    with layer:
        return function()


UNREPLAYABLE = {
    "a layer": lambda s, x: under(s.c.autocast("float16"), lambda: x @ x),
    "'create_level'": lambda s, x: opd.vmap(lambda row: row * 2)(x),
    "'write'": lambda s, x: x.write(np.ones((1, 1))) or x + 1,
    "'seed'": lambda s, x: s.c.manual_seed(3) or x + x.rand_like(),
    "shared": lambda s, x: x + s.array,
    "resized an argument": lambda s, x: x.resize_(1) + 1,
    "may have resized": lambda s, x: s.c.ops.aten.add(s.kept[0][0], 1, out=x),
    "resized a tensor": lambda s, x: s.c.ops.aten.add(x, 1, out=x.new_empty(0)),
    "kept a tensor": lambda s, x: s.kept.append(x + s.kept[-1]) or s.kept[-1] * 1,
    "kept an argument": lambda s, x: (s.kept[-1] - x, s.kept.append(x))[0],
    "another thread": lambda s, x: x * in_thread((x + 1).item),
    "made outside": lambda s, x: x + in_thread(lambda: s.kept[0].add_(1) * 1),
    "another client": lambda s, x: x + s.far.add_(1).item(),
    "a program": lambda s, x: s.program(x),
}


@pytest.mark.parametrize("why", UNREPLAYABLE)
def test_what_cannot_be_replayed_runs_each_time(c, other, why):
    def run(wrap):
        array, kept, far = c.shared_array(1), [c.tensor([[1.0]])], other.tensor([0.0])
        program = c.load("program(Tensor x) -> Tensor\n%y = call aten::neg(%x)\nreturn %y")
        state = types.SimpleNamespace(c=c, array=array, kept=kept, far=far, program=program)
        f, seen = wrap(lambda x: UNREPLAYABLE[why](state, x)), []
        for value in 1.0, 2.0:
            array[0], x = value, c.tensor([[value]])
            y = f(x)
            seen.append((y.dtype, y.tolist(), x.tolist()))
        return f, seen

    f, seen = run(opd.capture)
    assert seen == run(lambda f: f)[1]
    assert counts(f) == (0, 0)
    assert why in f.why


def test_a_function_may_change_its_python_arguments_and_take_arrays(c):
    f = opd.capture(lambda xs: xs.append(xs[0]) or xs)
    for _ in range(2):
        xs = [c.tensor([1.0])]
        assert f(xs) is xs
        assert xs[1] is xs[0]
    g, x, array = opd.capture(lambda x, a: x + float(a.sum())), c.tensor([1.0]), np.ones(1)
    assert g(x, array).item() == 2
    array += 1
    assert (g(x, array).item(), "ndarray" in g.why) == (3, True)


def test_a_function_with_no_tensor_and_one_inside_another(c):
    inner = opd.capture(lambda x: x + 1)
    outer = opd.capture(lambda n: inner(c.ops.aten.ones([n])))
    assert [outer(2).tolist(), outer(2).tolist()] == [[2, 2]] * 2
    assert (counts(outer), counts(inner)) == ((1, 1), (0, 0))


def test_programs_are_few_and_end_with_their_function(c, await_no_handles):
    f = opd.capture(lambda x: x.item())
    assert [f(c.tensor(i)) for i in range(50)] == list(range(50))
    assert (len(c.programs()), f.captures < 40) == (8, True)
    del f
    gc.collect()
    eventually(lambda: not c.programs())
    await_no_handles()
    assert c.stats()["registrations"] == c.stats()["tensor_bytes"] == 0


def random_function(chance, c, state):
    """Straight-line steps on a growing list of [2, 2] tensors, some chosen by the data."""
    steps = [
        lambda a, b: (a + b) % 7,
        lambda a, b: a.T,
        lambda a, b: a.contiguous(),
        lambda a, b: a.reshape(4).view(2, 2),
        lambda a, b: a.add_(b.clone()).remainder_(5),
        lambda a, b: a[0].copy_(b[:, 1].clone()).expand(2, 2).clone(),
        lambda a, b: c.tensor([[1, 2], [3, 4]]),
        lambda a, b: a + np.eye(2, dtype="int64"),
        lambda a, b: c.ops.aten.randint(3, [2, 2]),
        lambda a, b: c.ops.aten.sub(a.clone(), 1, out=b.clone()),
        lambda a, b: a if a.sum() % 2 else b.neg_(),
        lambda a, b: a.mul_(-1) if a[0, 0] > b[1, 1] else b,
        lambda a, b: a + len(b[b > 2]),
        lambda a, b: a.clone() if a.equal(b) else b,
        lambda a, b: c.ops.aten.stack(list(a.unbind())[::-1]),
    ]
    plan = [(chance.choice(steps), chance.random(), chance.random()) for _ in range(6)]

    def function(x, y):
        made = [state[0], x, y]
        for step, a, b in plan:
            made.append(step(made[int(a * len(made))], made[int(b * len(made))]))
        return made[-1], made[-3]

    return function


def test_captured_equals_plain_call_after_call(c):
    def run(seed, wrap):
        chance = random.Random(seed)
        c.manual_seed(seed)
        pool = [c.tensor(np.reshape(chance.choices(range(5), k=4), (2, 2))) for _ in range(3)]
        pool += [pool[0].alias(), pool[1].T]
        f, seen = wrap(random_function(chance, c, pool[:1])), []
        for _ in range(12):
            results = f(chance.choice(pool), chance.choice(pool))
            results[0].add_(1)  # shows what it shares memory with
            seen.append([t.tolist() for t in (*results, *pool[:3])] + [results[1].stride()])
        return f, seen

    replays = 0
    for seed in range(10):
        f, seen = run(seed, opd.capture)
        assert seen == run(seed, lambda f: f)[1], f"seed {seed}"
        assert f.why is None
        replays += f.replays
    assert replays > 40
