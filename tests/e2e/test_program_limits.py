"""Programs that are large, deep or slow: none may hold up the loop, or take all the memory."""

import pytest

from harness import Code, tensor
from support import await_stats, define, past, refused, values
from test_programs import UNARY, load, text

WIDEST = 65536
LONG = text("() -> ()", *["guard 1.5, 1.5"] * 40_000, "return")


def overtaken(peer, slow, quick):
    """Sends two requests at once. The second must be answered first. Gives the first's id."""
    (method, fields), (other, its_fields) = slow, quick
    peer.send_together(
        [0, 901, method, [{**fields, "stream": 1}]], [0, 902, other, [{**its_fields, "stream": 2}]]
    )
    peer.result(902)
    assert not peer.replies
    return 901


def test_reading_and_writing_code_give_way(peer):
    code = peer.ask("assemble", text=LONG)
    # Each is refused at its very end, and so never gets as far as being verified.
    for fields in ({"text": LONG + "\nsave"}, {"program": code + b"\x22\x00"}):
        with refused(Code.INVALID_ARGUMENT):
            peer.result(overtaken(peer, ("load", fields), ("info", {})))
    peer.ask("load", program=code, name="long", publish=True)
    named = {"name": "long"}
    shown = peer.result(overtaken(peer, ("disassemble", named), ("unload", named)))
    assert shown.split() == LONG.split()


@pytest.mark.parametrize(
    ("count", "code", "cause"),
    [
        (100_000, Code.INVALID_ARGUMENT, "tensor 'a'"),
        (1_100_000, Code.RESOURCE_EXHAUSTED, "max_header_memory"),
    ],
)
@pytest.mark.edge("max_header_memory")
def test_reading_a_header_gives_way_and_has_a_limit(peer, count, code, cause):
    header = b'{"a":[' + b"{}," * count + b"{}]}"
    file = len(header).to_bytes(8, "little") + header
    peer.ask("put", id=1, tensor={"dtype": "uint8", "shape": [len(file)], "data": file})
    with refused(code, cause):
        peer.result(overtaken(peer, ("load", {"weights": {"id": 1}}), ("info", {})))


def test_a_client_may_leave_during_a_load(daemon, peer):
    for fields in ({}, {"name": "m"}):
        with daemon.connect() as hasty:
            hasty.send("load", text=LONG, **fields)
            hasty.ask("info", stream=1)
    await_stats(peer, connections=1, registrations=0)
    assert peer.ask("programs") == []


def test_an_instruction_has_a_limit_on_its_width(peer):
    def wide(count):
        return "%l = const [" + "1," * (count - 1) + "]", "%n = length %l", "return %n"

    code = peer.ask("assemble", text=text("() -> int", *wide(WIDEST)))
    assert peer.call(peer.ask("load", program=code)["op"]) == [WIDEST - 1]
    outputs = ",".join(f"%r{i}" for i in range(WIDEST + 1)) + " = unpack []"
    for line in (wide(WIDEST + 1)[0], outputs):
        with refused(Code.RESOURCE_EXHAUSTED, "line 2", str(WIDEST)):
            load(peer, "() -> ()", line, "return")
    for count in (WIDEST + 1, 20 * WIDEST):
        body = b"\x08\x03" + b"\x1a\x00" * count  # return None, None, ...
        size = bytes(len(body) >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))
        with refused(Code.RESOURCE_EXHAUSTED, str(WIDEST)):
            peer.ask("load", program=b"\x08\x01\x12\x08() -> ()\x22" + size + body)


def test_many_results_are_checked_against_many_arguments(peer):
    """A search for each would take minutes."""
    fresh = load(
        peer,
        "(Tensor[] xs, int n) -> Tensor[]",
        "%z = call aten::zeros([%n])",
        "%zs = call aten::unbind.int(%z)",
        "return %zs",
    )
    op = load(
        peer,
        "(int n) -> int",
        "%x = call aten::zeros([%n])",
        "%xs = call aten::unbind.int(%x)",
        f"%ys = call {fresh}(%xs, %n)",
        "%count = length %ys",
        "return %count",
    )
    assert peer.call(op, 60_000) == [60_000]


def recursive(peer, key, *lines, op="t::f"):
    define(peer, op + UNARY, lambda _: [[0]], key="Meta")
    name = load(peer, UNARY, *lines, f"%y = call {op}(%x)", "return %y")
    peer.register(op=op, key=key, kind="program", program=name)
    return op


@pytest.mark.flags("--max-depth", "1024")
@pytest.mark.parametrize("watched", [False, True])
def test_recursion_ends_at_the_limit_and_not_at_the_end_of_the_stack(peer, watched):
    if watched:
        peer.ask("watch")
    with refused(Code.RESOURCE_EXHAUSTED, "--max-depth"):
        peer.call(recursive(peer, "CPU", "guard 1, 1"), [1.0])
    # Here the recursion is in the copy that makes a result fresh.
    identity = load(peer, "(Tensor x, *, MemoryFormat? f=None) -> Tensor", "return %x")
    peer.register(op="clone", key="CPU", kind="program", program=identity, override=True)
    with refused(Code.RESOURCE_EXHAUSTED, "--max-depth"):
        peer.call("clone", tensor([1]))


@pytest.mark.flags("--max-program-memory", "4M")
@pytest.mark.edge("max_program_memory")
def test_all_programs_and_their_runs_share_a_limit_on_memory(peer):
    def exhausted():
        return refused(Code.RESOURCE_EXHAUSTED, "--max-program-memory")

    registers = [f"%c{i} = const 0" for i in range(2000)]
    lists = ["%l0 = list 0", *[f"%l{i + 1} = list %l{i}, %l{i}" for i in range(10)]]
    for op, lines in {"t::registers": registers, "t::lists": lists}.items():
        with exhausted():
            peer.call(recursive(peer, "CPU", *lines, op=op), [1.0])
    peer.ask("define", schema=f"t::wide({', '.join(f'int a{i}=0' for i in range(60))}) -> ()")
    for lines in (["save"] * 100_000, ["call t::wide()"] * 4000):
        with exhausted():
            load(peer, "() -> ()", *lines, "return")
    loaded = []
    with exhausted():
        for _ in range(100):
            loaded.append(peer.ask("load", text=text(UNARY, *registers, "return %x")))
    for program in loaded:
        peer.ask("unregister", registration=program["registration"])
    op = load(peer, UNARY, *registers, *lists, "return %x")
    for _ in range(100):
        assert values(peer.call(op, [1])) == [1]


@pytest.mark.flags("--max-program-memory=4M")
@pytest.mark.edge("max_client_program_memory")
def test_one_client_cannot_take_all_memory_for_programs(peer, host):
    small = text(UNARY, *[f"%c{i} = const 0" for i in range(100)], "return %x")

    def fill():
        loaded = []
        with past("max_client_program_memory"):
            for _ in range(1000):
                loaded.append(peer.ask("load", text=small))
        return loaded

    loaded = fill()
    assert values(host.call(load(host, UNARY, "return %x"), [1])) == [1]
    for program in loaded:
        peer.ask("unregister", registration=program["registration"])
    assert len(fill()) == len(loaded)
