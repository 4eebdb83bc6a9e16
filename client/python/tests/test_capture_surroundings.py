"""@opd.capture and the Python state that a function reaches other than by its arguments."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import random
import threading
import time
import types
import weakref

import numpy as np
import pytest

import opd

SCALE = 1


def scaled(x):
    return x * SCALE


@dataclasses.dataclass(slots=True)
class Options:
    by: int = 1


def changes(c):
    """Gives pairs: a function, and what changes its result."""

    class Model:
        by = 1

        def __init__(self):
            self.w, self.training = c.tensor([1.0]), True

        def __call__(self, x):
            return self.layer(x) if self.training else -x

        def layer(self, x):
            return scaled(x * self.w * self.by)

    def rescale():
        global SCALE
        SCALE += 1

    model, weights, array, options = Model(), [c.tensor([1.0])], np.ones(1), Options()
    ordered, sized = collections.OrderedDict(by=1), c.tensor([1.0])
    config = types.ModuleType("config")
    config.by = 1
    inner, bound = opd.capture(scaled), functools.partial(lambda ws, x: x * ws[0], weights)
    spare = [model.w, weights[0]]  # so that what is replaced lives on
    yield lambda x: model(x) + 1, lambda: setattr(model, "w", spare[0] + 1)
    yield model, lambda: setattr(Model, "by", 2)
    yield model.layer, rescale
    yield lambda x: model(x) + 1, lambda: setattr(model, "training", False)
    yield lambda x: x * weights[0], lambda: weights.insert(0, spare[1] + 1)
    yield lambda x: bound(x) + 1, weights.reverse
    weak = weakref.ref(model)
    yield lambda x: x * weak().by, lambda: setattr(model, "by", 3)
    yield lambda x: x + array, lambda: array.fill(5)
    yield lambda x: x * options.by, lambda: setattr(options, "by", 2)
    yield lambda x: x * ordered["by"], lambda: ordered.update(by=2)
    yield lambda x: x * config.by, lambda: setattr(config, "by", 2)
    yield lambda x: inner(x) + 1, rescale
    yield lambda x: x * len(sized), lambda: sized.resize_(3)


def test_a_change_to_anything_that_it_reaches_is_seen(c):
    x = c.tensor([1.0])
    for i, (plain, change) in enumerate(changes(c)):
        f = opd.capture(plain)
        before = [f(x).item(), f(x).item()]
        assert (i, f.why, f.replays) == (i, None, 1)
        change()
        assert f(x).item() == plain(x).item() != before[1], i


def effects():
    steps, log, counter = 0, [], itertools.count()
    own, rng = random.Random(1), np.random.default_rng(1)

    def count(x):
        nonlocal steps
        steps += 1
        return x * steps

    yield "changed", count
    yield "changed", lambda x: log.append(x.item()) or x * len(log)
    yield "type count", lambda x: x * next(counter)
    yield "drew", lambda x: x * random.random()
    yield "drew", lambda x: x * own.random()
    yield "drew", lambda x: x + np.random.rand(1)
    yield "drew", lambda x: x + rng.random(1)
    yield "new random", lambda x: x + np.random.default_rng().random(1)
    yield "clock", lambda x: x * 0 + time.monotonic_ns() % 2**20


def test_a_function_with_effects_of_its_own_runs_each_time(c):
    x = c.tensor([1.0])
    for why, plain in effects():
        f = opd.capture(plain)
        assert len({f(x).item() for _ in range(3)}) == 3, why
        assert why in f.why


def test_a_read_in_a_thread_of_its_own_is_not_missed(c):
    w = c.tensor([1.0])

    @opd.capture
    def f(x):
        seen = []
        thread = threading.Thread(target=lambda: seen.append(w.item()))
        thread.start()
        thread.join()
        return x * seen[0]

    assert [f(c.tensor([1.0])).item() + 0 * w.add_(1).item() for _ in range(2)] == [1, 2]


def test_a_function_that_reorders_a_list_of_tensors_runs_each_time(c):
    f, xs = opd.capture(lambda xs: xs.reverse()), [c.tensor([1.0]), c.tensor([2.0])]
    f(xs)
    f(xs)
    assert [x.item() for x in xs] == [1, 2]


def test_a_function_that_is_an_argument_has_surroundings_too(c):
    by, x = [1], c.tensor([1.0])
    f, g = opd.capture(lambda g, x: g(x)), lambda x: x * by[0]
    assert [f(g, x).item(), f(g, x).item(), f.replays] == [1, 1, 1]
    by[0] = 2
    assert f(g, x).item() == 2


@pytest.mark.parametrize("lazy", [False, True])
def test_ordinary_code_is_still_replayed(c, lazy):
    log, lock, rng, aten = (
        logging.getLogger("x"),
        threading.Lock(),
        np.random.default_rng(0),
        c.ops.aten,
    )
    cache = {} if lazy else {"root": 2.0}

    @dataclasses.dataclass
    class Base:
        size: int

    class Layer(Base):
        def __init__(self):
            super().__init__(4)
            self.born = time.time()
            self.w = c.tensor(rng.random((4, 4)).astype(np.float32) + np.random.randn())

        @property
        def root(self):
            return cache.setdefault("root", math.sqrt(self.size))

        def __call__(self, x):
            log.debug("a layer")
            with lock:
                return aten.relu(x @ self.w) / self.root + np.exp(np.float32(1)) * np.pi

    layers = [Layer(), Layer()]
    f = opd.capture(lambda x: functools.reduce(lambda y, layer: layer(y), layers, x))
    for _ in range(4):
        x = c.tensor(rng.random((1, 4)).astype("float32"))
        layers[0].w += 1
        assert f(x).tolist() == f.__wrapped__(x).tolist()
    assert (f.why, f.replays) == (None, 3 - lazy)
