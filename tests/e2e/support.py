"""The vocabulary of the end-to-end tests."""

import contextlib
import re
import time
from pathlib import Path

import numpy as np
import pytest

from harness import Code, RpcError, array, strided
from harness.peer import PATIENCE

ROOT = Path(__file__).parents[2]
GO_ON = {"redispatch": True}
edge = pytest.mark.edge


def blocks(page, language):
    """The code blocks of one language on a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def msgpack_only(*values):
    """A test's parameters that protobuf's types rule out."""
    return pytest.param(*values, marks=pytest.mark.msgpack_only)


@contextlib.contextmanager
def refused(code, *words):
    """The block must raise an error with this code, whose message holds each of `words`."""
    with pytest.raises(RpcError) as caught:
        yield
    assert caught.value.code == code, caught.value
    for word in words:
        assert word in caught.value.message


@contextlib.contextmanager
def past(name, code=Code.RESOURCE_EXHAUSTED):
    """The block must be refused by the flag or name of this limit, and with `code` if given."""
    with pytest.raises(RpcError) as caught:
        yield
    assert code in (None, caught.value.code), caught.value
    assert caught.value.message.endswith((f"(--{name.replace('_', '-')})", f"({name}, fixed)"))


def limit(peer, name):
    return peer.ask("info")["limits"][name]


def check_serves(*peers):
    for peer in peers:
        assert values(peer.call("neg", [1])) == [-1]


def values(results):
    """The elements of the one inline tensor in `results`, as nested lists."""
    (result,) = results
    return array(result).tolist()


def held(peer, handle):
    """The elements of a handle, as nested lists."""
    return array(peer.ask("get", id=handle)).tolist()


def eventually(read, wanted=True):
    deadline = time.monotonic() + PATIENCE
    while (got := read()) != wanted:
        assert time.monotonic() < deadline, f"wanted {wanted}, still {got}"
        time.sleep(0.002)


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def await_stats(peer, **wanted):
    """For what follows from a close, which no reply announces."""
    deadline = time.monotonic() + PATIENCE
    while not wanted.items() <= (stats := peer.ask("stats")).items():
        assert time.monotonic() < deadline, f"wanted {wanted}, still {stats}"
        time.sleep(0.002)


def define(peer, schema, kernel=None, key="CPU", **fields):
    """Defines an operator, hosts a kernel for it, and returns that registration."""
    peer.ask("define", schema=schema)
    return peer.register(kernel, op=schema.partition("(")[0], key=key, **fields)


def begin(caller, host, op, *args, **fields):
    """Calls a kernel that `host` answers by hand. Returns the request's id and the invoke."""
    request = caller.send("call", op=op, args=args, **fields)
    return request, host.next_invoke()


def is_pending(peer, request):
    """Whether a request is unanswered although a later one, on a stream of its own, is."""
    peer.ask("info", stream=999)
    return all(reply[1] != request for reply in peer.replies)


def endless_call():
    """The fields for minutes of arithmetic on 100 KB of input. It ends only by being cancelled."""
    side = 1 << 13
    cube = strided(np.ones(3 * side, np.float32), [side] * 3, [1, 1, 1])
    return {"op": "aten::sum", "args": [cube]}


def send_endless_call(peer, **fields):
    return peer.send("call", **endless_call(), **fields)
