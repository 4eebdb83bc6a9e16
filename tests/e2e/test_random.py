"""Whose generator a call draws from, and how its numbers are distributed."""

import collections
import math

import numpy as np
import pytest

from harness import Code, array
from support import define, refused

COUNT = 50_000


def draw(peer, op, *args, **kwargs):
    return array(peer.call(op, *args, kwargs=kwargs)[0])


def each_operator(peer, seed):
    peer.ask("seed", seed=seed)
    calls = [["rand", [COUNT]], ["randn", [COUNT]], ["randperm", COUNT], ["randint", 9, [COUNT]]]
    calls.append(["dropout", [1.0] * 64, 0.5, True])
    return [draw(peer, *call).tobytes() for call in calls]


@pytest.mark.both_wires
def test_a_seed_decides_the_numbers_whatever_the_threads(start):
    one, three = start("--threads", 1).connect(), start("--threads", 3).connect()
    first = each_operator(one, 0)
    assert first == each_operator(three, 0) == each_operator(one, 0)
    assert not set(first) & set(each_operator(one, -(2**63)))


def test_clients_start_apart_and_leave_each_other_alone(peer, host):
    assert draw(peer, "rand", [4]).tolist() != draw(host, "rand", [4]).tolist()
    peer.ask("seed", seed=1)
    host.ask("seed", seed=1)
    first, second = (draw(host, "rand", [4]).tolist() for _ in range(2))
    assert draw(peer, "rand", [4]).tolist() == first != second


@pytest.mark.both_wires
def test_a_seed_waits_its_turn_in_the_stream(peer):
    peer.ask("seed", seed=5)
    slow = peer.send("call", op="randperm", args=[500_000], keep=[1])
    before = peer.send("reserve")
    peer.notify("seed", seed=6)
    assert peer.ask("reserve")["key"] == 6
    assert peer.result(before) == {"key": 5, "number": 1}
    peer.result(slow)


@pytest.mark.both_wires
def test_a_kernel_draws_from_its_callers_generator(peer, host):
    key = "CompositeExplicitAutograd"
    define(host, "t::noise() -> Tensor", lambda invoke: invoke.call("rand", [4]), key)
    peer.ask("seed", seed=3)
    direct = [draw(peer, "rand", [4]).tolist() for _ in range(2)]
    peer.ask("seed", seed=3)
    request = peer.send("call", op="t::noise")
    with host.serving():
        assert array(peer.result(request)[0]).tolist() == direct[0]
    assert draw(peer, "rand", [4]).tolist() == direct[1]


def test_a_seed_is_a_signed_64_bit_integer(peer):
    for fields in {}, {"seed": 0.5}, {"seed": "1"}, {"seed": 2**63}:
        with refused(Code.INVALID_ARGUMENT, "'seed'"):
            peer.ask("seed", **fields)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_rand_and_randn_follow_their_distributions(peer, dtype):
    peer.ask("seed", seed=11)
    normal = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    rounding = {"float16": 2**-11, "bfloat16": 2**-8}.get(dtype, 0)
    for op, cumulative in ("rand", np.asarray), ("randn", normal):
        x = draw(peer, op, [COUNT], dtype=dtype).astype(float)
        shares = cumulative(np.sort(x))
        assert shares[0] >= 0
        assert shares[-1] < 1
        # Kolmogorov's distance, which a true sample passes once in 1500 times.
        assert np.abs(shares - np.arange(COUNT) / COUNT).max() < 2 / COUNT**0.5 + rounding
        for lag in 1, 4, 16, 4096:
            for power in 1, 2:
                correlation = np.corrcoef(x[lag:] ** power, x[:-lag] ** power)[0, 1]
                assert abs(correlation) < 4.5 / COUNT**0.5


def test_every_order_and_every_integer_is_as_likely(peer):
    peer.ask("seed", seed=12)
    requests = [peer.send("call", op="randperm", args=[3]) for _ in range(600)]
    orders = collections.Counter(peer.result(request)[0]["data"] for request in requests)
    assert len(orders) == 6
    assert all(65 < count < 135 for count in orders.values())
    order = draw(peer, "randperm", COUNT, dtype="int32")
    assert np.array_equal(np.sort(order), np.arange(COUNT))
    assert abs(np.corrcoef(order, np.arange(COUNT))[0, 1]) < 4 / COUNT**0.5
    found, counts = np.unique(draw(peer, "randint", -2, 3, [COUNT]), return_counts=True)
    assert found.tolist() == [-2, -1, 0, 1, 2]
    assert np.abs(counts - COUNT / 5).max() < 400
    # With too few random bits, a range of three quarters of 2^64 would favour every third number.
    wide = draw(peer, "randint", -(2**63), 2**62, [COUNT])
    assert wide.max() < 2**62
    assert np.abs(np.bincount(wide % 3) - COUNT / 3).max() < 500


def test_dropout_drops_its_share_and_scales_the_rest(peer):
    peer.ask("seed", seed=13)
    peer.call("full", [COUNT], 3.0, keep=[1])
    out, mask = map(array, peer.call("native_dropout", {"id": 1}, 0.25, True))
    assert np.allclose(out, 4 * mask)
    assert abs(mask.mean() - 0.75) < 0.008
    assert not draw(peer, "native_dropout", {"id": 1}, 1.0, True).any()
