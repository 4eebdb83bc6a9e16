"""Limits on the size of one thing: at the limit it works, and one past it is refused by name."""

import msgpack
import numpy as np
import pytest

from harness import Code, RpcError
from harness.grpc_peer import GrpcPeer
from harness.ring_peer import RingPeer
from support import check_serves, edge, limit, past
from test_programs import load, text


def case(mark, attempt, *flags):
    return pytest.param(
        mark.args[0], attempt, id=mark.args[0], marks=[mark, pytest.mark.flags(*flags)]
    )


def octets(count):
    return {"dtype": "uint8", "shape": [count], "data": bytes(count)}


def nested(depth):
    return "[" * depth + "]" * depth


def send_message(peer, size):
    def message(count):
        return msgpack.packb([0, 900, "call", [{"op": "sum", "args": [octets(count)]}]])

    peer.send_bytes(message(2 * size - len(message(size))))
    peer.result(900)


def send_values(peer, count):
    """The envelope and the fields are ten."""
    peer.call("sum", [0] * (count - 10))


def send_nested(peer, depth):
    """The envelope, its params, the fields and `args` are four."""
    peer.call("sum", np.zeros([1] * (depth - 4)).tolist())


def make(peer, size):
    peer.call("zeros", [size], kwargs={"dtype": "uint8"}, keep=[1])
    peer.ask("free", ids=[1])


def read_copy(peer, size):
    peer.ask("free", ids=[1])
    peer.call("expand", octets(1), [size], keep=[1])
    peer.ask("get", id=1)


def schema(make_arguments):
    return lambda peer, n: peer.ask("define", schema=f"t::f{n}({make_arguments(n)}) -> ()")


def program(make_lines):
    return lambda peer, n: peer.call(load(peer, "() -> ()", *make_lines(n), "return"))


def padded(size):
    return text("() -> ()", "return").ljust(size)


def lists_in_lists(depth):
    return ["%l1 = list 0", *[f"%l{i + 1} = list %l{i}" for i in range(1, depth)]]


def split(count):
    return [f"%x = call aten::zeros([{count}])", "%xs = call aten::unbind.int(%x)"]


def load_header(peer, header):
    file = len(header).to_bytes(8, "little") + header
    peer.ask("free", ids=[1])
    peer.ask("put", id=1, tensor={"dtype": "uint8", "shape": [len(file)], "data": file})
    peer.ask("load", text=padded(0), weights={"id": 1})


def load_nested_header(peer, depth):
    entry = f'"dtype":"U8","shape":[0],"data_offsets":[0,0],"x":{nested(depth - 2)}'
    load_header(peer, ('{"a":{' + entry + "}}").encode())


def call_in_levels(peer, count):
    peer.call("neg", [1], levels=[peer.ask("create_level", size=1) for _ in range(count)])


def trace_data(peer, size):
    """The names of the weight and the registers take 5 bytes."""
    trace = peer.ask("create_trace", inputs=[])
    peer.ask("free", ids=[1])
    peer.ask("put", id=1, tensor=octets(size - 5), trace=trace)
    peer.ask("end_trace", trace=trace)


CASES = [
    case(edge("max_message"), send_message, "--max-message=4K"),
    case(edge("max_values"), send_values, "--max-values=100"),
    case(edge("max_nesting"), send_nested, "--max-nesting=8"),
    case(edge("max_rank"), lambda peer, n: peer.call("zeros", [1] * n)),
    case(
        edge("max_rank"),
        lambda peer, n: peer.call("neg", np.zeros([1] * n).tolist()),
        "--max-rank=3",
    ),
    case(edge("max_memory"), make, "--max-memory=1M", "--max-client-memory=2M"),
    case(edge("max_client_memory"), make, "--max-memory=1M"),
    case(edge("max_snapshot_memory"), read_copy, "--max-snapshot-memory=1M"),
    case(edge("max_program"), lambda peer, n: peer.ask("load", text=padded(n)), "--max-program=1K"),
    case(edge("max_code"), lambda peer, n: peer.ask("load", text=padded(n)), "--max-program=1G"),
    case(edge("max_schema"), lambda peer, n: peer.ask("define", schema="t::f() -> ()".ljust(n))),
    case(edge("max_arguments"), schema(lambda n: ",".join(f"int a{i}" for i in range(n)))),
    case(edge("max_type_depth"), schema(lambda n: "int" + "[]" * (n - 1) + " x")),
    case(edge("max_list_size"), schema(lambda n: f"int[{n}] x")),
    case(edge("max_alias_sets"), schema(lambda n: f"Tensor({'|'.join('abcdefghi'[:n])}) x")),
    case(edge("max_layer_name"), lambda peer, n: peer.ask("create_mode", name="a" * n)),
    case(edge("max_program_name"), lambda peer, n: peer.ask("load", text=padded(0), name="a" * n)),
    case(edge("max_levels"), call_in_levels),
    case(edge("max_parts"), program(split)),
    case(edge("max_width"), program(lambda n: ["%l = const [" + "1," * (n - 1) + "]"])),
    case(edge("max_operand_depth"), program(lambda n: [f"%l = const {nested(n)}"])),
    case(edge("max_operand_string"), program(lambda n: [f'%s = const "{"a" * n}"'])),
    case(edge("max_value_depth"), program(lists_in_lists)),
    case(edge("max_header"), lambda peer, n: load_header(peer, b"{}".ljust(n))),
    case(edge("max_header_depth"), load_nested_header),
    case(edge("max_trace_data"), trace_data),
]


@pytest.mark.parametrize(("name", "attempt"), CASES)
def test_one_past_the_limit_is_refused_and_the_limit_itself_is_not(peer, host, name, attempt):
    most = limit(peer, name)
    with past(name, code=None):
        attempt(peer, most + 1)
    attempt(peer, most)
    check_serves(peer, host)


@edge("max_as_values")
def test_a_result_as_values(daemon):
    peer = daemon.connect(GrpcPeer)
    most = limit(peer, "max_as_values")
    with past("max_as_values"):
        peer.call("zeros", [most + 1], as_values=True)
    peer.call("zeros", [most], as_values=True)


@edge("max_ring")
def test_a_ring(daemon, peer):
    order = limit(peer, "max_ring").bit_length() - 1
    check_serves(daemon.connect(lambda path: RingPeer(path, order)))
    greedy = daemon.connect()
    greedy.send_bytes(bytes([ord("R"), order + 1]))
    with pytest.raises(RpcError, match="max_ring") as caught:
        greedy.result(-1)
    assert caught.value.code == Code.INVALID_ARGUMENT
    check_serves(greedy)


@edge("max_unread_calls")
def test_a_watch_that_falls_behind_loses_calls_and_says_how_many(peer, host):
    call = msgpack.packb([2, "call", [{"op": "neg", "args": [[1]]}]])
    watches = []
    for count in 1, limit(peer, "max_unread_calls"):
        watches.append(peer.ask("watch"))
        host.send_bytes(call * count)
        host.ask("info")
    assert [peer.ask("read_watch", watch=watch)["lost"] for watch in watches] == [1, 0]
