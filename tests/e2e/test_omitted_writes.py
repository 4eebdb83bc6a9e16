"""batch_norm in training writes its running statistics, though its schema has no `!`."""

import pytest

from harness import Code, tensor
from support import GO_ON, begin, define, held, refused, values

pytestmark = pytest.mark.both_wires

MEAN, VARIANCE = {"id": 1}, {"id": 2}


def arguments(mean, variance, *, training):
    """A batch with a mean of 2 and an unbiased variance of 8, at a momentum of one half."""
    return [tensor([[0], [4]]), None, None, mean, variance, training, 0.5, 0.0, False]


@pytest.fixture(autouse=True)
def statistics(peer):
    peer.ask("put", id=1, tensor=tensor([0]))
    peer.ask("put", id=2, tensor=tensor([4]))


def test_only_training_updates_the_statistics(peer):
    peer.call("batch_norm", *arguments(MEAN, VARIANCE, training=False))
    assert (held(peer, 1), held(peer, 2)) == ([0], [4])
    assert values(peer.call("batch_norm", *arguments(MEAN, VARIANCE, training=True))) == [[-1], [1]]
    assert (held(peer, 1), held(peer, 2)) == ([1], [6])


def test_inline_statistics_are_refused_where_their_update_would_be_lost(peer):
    inline = tensor([4])
    assert values(peer.call("batch_norm", *arguments(MEAN, inline, training=False))) == [[0], [2]]
    with refused(Code.INVALID_ARGUMENT, "'running_var'", "must be a handle"):
        peer.call("batch_norm", *arguments(MEAN, inline, training=True))
    assert held(peer, 1) == [0]


def test_a_kernel_cannot_train_on_what_it_only_borrowed(peer, host):
    define(host, "t::f(Tensor mean, Tensor variance) -> ()", data=False)
    _, invoke = begin(peer, host, "t::f", MEAN, VARIANCE, stream=1)
    invoke.call("batch_norm", *arguments(*invoke.args, training=False))
    with refused(Code.PERMISSION_DENIED, "'running_mean'", "read-only"):
        invoke.call("batch_norm", *arguments(*invoke.args, training=True))
    assert held(peer, 1) == [0]


@pytest.mark.parametrize("kernel", [lambda _: GO_ON, lambda invoke: invoke.ask("redispatch")])
def test_the_update_passes_through_a_remote_kernel(peer, host, kernel):
    host.register(op="batch_norm", key="Tracer", override=True)
    given = arguments(MEAN, VARIANCE, training=True)
    request, invoke = begin(peer, host, "batch_norm", *given, include=["Tracer"])
    assert invoke.fields["also_written"] == [3, 4]
    invoke.reply(kernel(invoke))
    peer.result(request)
    assert (held(peer, 1), held(peer, 2)) == ([1], [6])


def test_a_remote_kernel_cannot_turn_training_on(peer, host):
    host.register(op="batch_norm", key="Tracer", override=True, data=False)
    given = arguments(MEAN, VARIANCE, training=False)
    _, invoke = begin(peer, host, "batch_norm", *given, include=["Tracer"])
    assert not invoke.fields.get("also_written")
    with refused(Code.PERMISSION_DENIED, "read-only"):
        invoke.ask("redispatch", args=arguments(*invoke.args[3:5], training=True))
