"""Large tensors move in pieces: `allocate`, and `get` and `write` with a range."""

import numpy as np
import pytest

from harness import Code, array, strided, tensor
from support import begin, define, held, refused

pytestmark = pytest.mark.both_wires


def test_allocate_gives_zeros_even_in_reused_memory(peer):
    peer.call("full", [300_000], 7.0, keep=[1])
    peer.ask("free", ids=[1])
    made = peer.ask("allocate", id=1, dtype="float32", shape=[3, 100_000], device="privateuse1")
    assert (made["id"], made["strides"], made["device"]) == (1, [100_000, 1], "privateuse1")
    assert not array(peer.ask("get", id=1)).any()


def test_a_failed_allocate_binds_no_id(peer):
    with refused(Code.INVALID_ARGUMENT, "allocate", "dtype"):
        peer.ask("allocate", id=1, dtype="complex64", shape=[1])
    with refused(Code.RESOURCE_EXHAUSTED, "memory"):
        peer.ask("allocate", id=1, dtype="uint8", shape=[1 << 50])
    assert peer.ask("allocate", id=1, dtype="bool", shape=[])["shape"] == []


def test_any_range_of_any_view_reads_and_writes_as_numpy_does(peer):
    random = np.random.default_rng(1)
    for _ in range(150):
        base = random.integers(0, 1000, random.integers(1, 6, random.integers(0, 5)), "int32")
        cuts = tuple(slice(None, None, random.integers(1, 3)) for _ in base.shape)
        view = base[(..., *cuts)].transpose(random.permutation(base.ndim))
        steps = [step // base.itemsize for step in view.strides]
        peer.ask("put", id=1, tensor=strided(base.reshape(-1), list(view.shape), steps))
        start = int(random.integers(0, view.size + 1))
        end = int(random.integers(start, view.size + 1))
        piece = array(peer.ask("get", id=1, start=start, count=end - start))
        assert piece.tolist() == view.flat[start:end].tolist()
        peer.ask("write", id=1, start=start, data=(-piece).tobytes())
        view.flat[start:end] = -piece
        assert held(peer, 1) == view.tolist()
        peer.ask("free", ids=[1])


@pytest.mark.parametrize(
    "fields",
    [{"start": -1}, {"start": 5}, {"count": 5}, {"count": -1}, {"start": 1, "count": 2**63 - 1}],
)
def test_a_range_outside_the_tensor_is_refused(peer, fields):
    peer.ask("put", id=1, tensor=[1, 2, 3, 4])
    with refused(Code.INVALID_ARGUMENT, "get", "not within the 4"):
        peer.ask("get", id=1, **fields)


def test_a_write_that_does_not_fit_changes_nothing(peer):
    peer.ask("put", id=1, tensor=[1, 2])
    with refused(Code.INVALID_ARGUMENT, "write", "not within"):
        peer.ask("write", id=1, start=1, data=bytes(16))
    with refused(Code.INVALID_ARGUMENT, "write", "no whole number"):
        peer.ask("write", id=1, start=0, data=bytes(9))
    assert held(peer, 1) == [1, 2]


def test_an_invoke_carries_no_more_data_than_its_inline_limit(peer, host):
    define(host, "t::f(Tensor[] xs) -> ()", inline_limit=100)
    _, invoke = begin(peer, host, "t::f", [tensor(np.ones(n, "uint8")) for n in (60, 50, 40)])
    (xs,) = invoke.fields["args"]
    assert ["data" in x for x in xs] == [True, False, True]
    assert array(host.ask("get", id=xs[1]["id"], start=48)).tolist() == [1, 1]


def test_results_past_the_inline_limit_stay_in_the_daemon(peer, host):
    define(host, "t::f(Tensor x) -> Tensor[]")
    request, invoke = begin(peer, host, "t::f", [0], inline_limit=6)
    invoke.reply([[tensor(np.full(n, n, "uint8")) for n in (4, 3, 2)]])
    (parts,) = peer.result(request)
    assert ["id" in part for part in parts] == [False, True, False]
    assert held(peer, parts[1]["id"]) == [3, 3, 3]


def test_a_view_past_the_inline_limit_is_a_snapshot(peer):
    peer.ask("put", id=1, tensor=[1, 2])
    (view,) = peer.ask("call", op="view", args=[{"id": 1}, [2]], inline_limit=0)
    (written,) = peer.ask("call", op="add_", args=[{"id": 1}, 1], inline_limit=0)
    assert written["id"] == 1
    assert held(peer, view["id"]) == [1, 2]
    with refused(Code.INVALID_ARGUMENT, "inline_limit", "0 or more"):
        peer.ask("call", op="neg", args=[{"id": 1}], inline_limit=-1)


def test_a_temporary_is_treated_as_an_inline_tensor(peer, host):
    define(host, "t::f(Tensor(a!)[] xs) -> ()")
    peer.ask("put", id=1, tensor=[1, 2])
    temporary = {"id": 1, "temporary": True}
    with refused(Code.INVALID_ARGUMENT, "argument 'xs': the operator writes it"):
        peer.ask("call", op="t::f", args=[[{"id": 1}, temporary]])
    (written,) = peer.ask("call", op="add_", args=[temporary, 1])
    assert array(written).tolist() == [2, 3]
