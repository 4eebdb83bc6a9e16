"""The machine that runs programs, and their names."""

import math
import operator
import random

import numpy as np
import pytest

from harness import Code, tensor
from support import GO_ON, await_stats, begin, blocks, define, held, is_pending, refused, values

pytestmark = pytest.mark.both_wires


def text(signature, *lines):
    return "\n".join([f"program{signature}", *lines])


def load(peer, signature, *lines, **fields):
    return peer.ask("load", text=text(signature, *lines), **fields)["op"]


UNARY = "(Tensor x) -> Tensor"


def test_the_manuals_program_runs_and_its_guard_says_where_and_why(peer):
    op = peer.ask("load", text=blocks("programs.md", "opd")[0], name="pairs")["op"]
    assert values(peer.call(op, tensor([1, 2, 3, 4]))) == [[0.5, 1], [1.5, 2]]
    words = "program::pairs", "instruction 3", "line 4", "the rows come in pairs", "got 1"
    with refused(Code.FAILED_PRECONDITION, *words):
        peer.call(op, tensor([1]))
    peer.register(lambda _: [], op="mul.Tensor", key="CPU", override=True)
    with refused(Code.INTERNAL, "instruction 5 (call aten::mul.Scalar, at pairs.py:7)"):
        peer.call(op, tensor([1, 2]))


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("%y = call aten::nothing(%x)", Code.NOT_FOUND, "unknown operator"),
        ("%y, %z = call aten::neg(%x)", Code.INVALID_ARGUMENT, "each of 1 returns"),
        ("%y = call aten::neg()", Code.INVALID_ARGUMENT, "'self' is missing"),
        ("%y = call aten::neg(%x, how=1)", Code.INVALID_ARGUMENT, "unknown argument 'how'"),
        ('%y = call aten::select.int(%x, "a", 0)', Code.INVALID_ARGUMENT, "'dim'"),
        ("%y = call aten::select.int(%x, %x, 0)", Code.INVALID_ARGUMENT, "got a tensor"),
        ("%y = add %x, 1", Code.INVALID_ARGUMENT, "expected a number"),
        ("%y = size 3, 0", Code.INVALID_ARGUMENT, "expected a tensor"),
        ('%y = weight "w"', Code.NOT_FOUND, "'w'"),
    ],
)
def test_a_fault_is_found_at_load(peer, line, code, cause):
    with refused(code, "instruction 1", "line 2", cause):
        load(peer, UNARY, line, "return %y")


def test_arithmetic_is_pythons(peer):
    chance = random.Random(7)
    numbers = [0, 1, -1, 2, -7, 13, True, 0.5, -2.5, 3.0, 2**62, -(2**63), 2**53 + 1, 2.0**53]
    names = [
        "add",
        "sub",
        "mul",
        "floordiv",
        "mod",
        "truediv",
        "pow",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ]
    binary = {name: getattr(operator, name) for name in names} | {"min": min, "max": max}
    unary = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round}
    unary |= {"float": float, "sqrt": math.sqrt, "not": operator.not_}
    for name, function in (binary | unary).items():
        operands = "%a, %b" if name in binary else "%a"
        op = load(peer, "(Scalar a, Scalar b=0) -> Scalar", f"%c = {name} {operands}", "return %c")
        for _ in range(12):
            args = chance.choices(numbers, k=1 + (name in binary))
            if name == "pow":
                args[1] = chance.choice([0, 1, 2, 3, -1])
            try:
                want = function(*args)
            except (ZeroDivisionError, ValueError):
                want = None
            if want is None or (isinstance(want, int) and not -(2**63) <= want < 2**63):
                with refused(Code.INVALID_ARGUMENT, name):
                    peer.call(op, *args)
            else:
                (got,) = peer.call(op, *args)
                assert got == (pytest.approx(want) if isinstance(want, float) else want), (
                    name,
                    args,
                )


def test_lists_are_made_read_and_taken_apart(peer):
    op = load(
        peer,
        "(Tensor x) -> (Tensor[], int[], int, str)",
        "%parts = call aten::unbind.int(%x)",
        "%a, %b = unpack %parts",
        "%shape = shape %x",
        "%pair = list %b, [%shape, 5]",
        "%inner = item %pair, -1",
        "%again = item %inner, 0",
        "%first = item %pair, 0",
        "%n = length %again",
        "%d = dtype %a",
        "return [%first, %a], %again, %n, %d",
    )
    parts, *rest = peer.call(op, [[1, 2, 3], [4, 5, 6]])
    assert [values([part]) for part in parts] == [[4, 5, 6], [1, 2, 3]]
    assert rest == [[2, 3], 2, "int64"]
    with refused(Code.INVALID_ARGUMENT, "instruction 2", "list of 2"):
        peer.call(op, [1])


@pytest.mark.flags("--max-values", "10000")
@pytest.mark.parametrize(
    ("item", "limit"), [("%l{0}, %l{0}, %l{0}", "--max-values"), ("%l{0}", "inside")]
)
def test_lists_cannot_grow_without_bound(peer, item, limit):
    lines = [f"%l{i + 1} = list {item.format(i)}" for i in range(60)]
    op = load(peer, "() -> ()", "%l0 = list 1", *lines, "return")
    with refused(Code.RESOURCE_EXHAUSTED, limit):
        peer.call(op)


@pytest.mark.flags("--max-memory", "4M")
def test_registers_are_released_after_their_last_use(peer):
    lines = [f"%x{i + 1} = call aten::add.Tensor(%x{i}, 1)" for i in range(100)]
    start = "%x0 = call aten::zeros([262144])"
    op = load(peer, "() -> Tensor", start, *lines, "%m = call aten::max(%x100)", "return %m")
    assert values(peer.call(op)) == 100


def test_a_program_writes_only_what_its_schema_says_and_its_results_are_fresh(peer):
    peer.ask("put", id=1, tensor=tensor([1, 2]))
    write = "%v = call aten::view(%x, [-1])", "%y = call aten::neg_(%v)"
    with refused(Code.PERMISSION_DENIED, "instruction 2", "'x'"):
        peer.call(load(peer, UNARY, *write, "return %y"), {"id": 1})
    in_place = "(Tensor(a!) x) -> Tensor(a!)"
    assert peer.call(load(peer, in_place, *write, "return %x"), {"id": 1})[0]["id"] == 1
    with refused(Code.INVALID_ARGUMENT, "return 1", "'x'"):
        peer.call(load(peer, in_place, "%y = call aten::neg(%x)", "return %y"), {"id": 1})
    shared = {"tensors": {"w": {"id": 1}}}
    op = load(peer, "(Tensor x) -> (Tensor, Tensor)", '%w = weight "w"', "return %x, %w", **shared)
    for result in peer.call(op, {"id": 1}, keep=True):
        peer.call("zero_", {"id": result["id"]})
    assert held(peer, 1) == [-1, -2]


def test_a_failed_guard_puts_back_what_was_saved(peer):
    op = load(
        peer,
        "(Tensor(a!) x, Tensor wanted) -> Tensor",
        "save",
        "save %x",
        "%y = call aten::add_.Scalar(%x, 1)",
        "%noise = call aten::rand([2])",
        'expect %wanted, "float32", [None]',
        "guard %x, %wanted",
        "return %noise",
    )
    peer.ask("put", id=1, tensor=tensor([1, math.nan]))
    peer.ask("seed", seed=1)
    for wanted, cause in [(tensor([3, math.nan]), "other elements"), ([2, 3], "%wanted")]:
        with refused(Code.FAILED_PRECONDITION, cause):
            peer.call(op, {"id": 1}, wanted)
    noise = values(peer.call(op, {"id": 1}, tensor([2, math.nan])))
    peer.ask("seed", seed=1)
    assert (held(peer, 1)[0], noise) == (2, values(peer.call("rand", [2])))


def test_layers_see_a_programs_calls_and_later_registrations(peer):
    lines = "%y = call aten::matmul(%x, %x)", "%z = call aten::neg(%y)", "return %z"
    op = load(peer, UNARY, *lines)
    seen = []
    peer.ask("create_mode", name="m")
    peer.register(lambda invoke: seen.append(invoke.op) or GO_ON, key="Python", mode="m")
    assert peer.call(op, tensor([3]), modes=["m"], autocast="float16")[0]["dtype"] == "float16"
    assert seen == ["aten::_to_copy"] * 2 + ["aten::matmul", "aten::neg"]
    levels = [peer.ask("create_level", size=2, fallback=False)]
    peer.call("opd::batch", [[1, 2], [3, 4]], levels=levels, keep=[1])
    peer.call(op, {"id": 1}, levels=levels, keep=[2])
    assert values(peer.call("opd::unbatch", {"id": 2}, levels=levels)) == [-5, -25]
    peer.register(lambda _: [7], op="neg", key="CPU", override=True)
    assert values(peer.call(op, [1])) == 7


def test_an_operator_may_go_away_and_come_back(daemon, peer):
    def attach(schema):
        await_stats(peer, connections=1)
        host = daemon.connect()
        define(host, schema)
        return host

    host = attach("t::f(Tensor x) -> Tensor")
    op = load(peer, UNARY, "%y = call t::f(%x)", "return %y")
    host.close()
    host = attach("t::f(Tensor x, int n) -> Tensor")
    with refused(Code.INVALID_ARGUMENT, "defined again"):
        peer.call(op, [1])
    host.close()
    host = attach("t::f(Tensor x) -> Tensor")
    request, invoke = begin(peer, host, op, [1])
    invoke.reply([[5]])
    assert values(peer.result(request)) == [5]


def test_programs_stack_as_kernels_and_super_runs_the_next(peer):
    def cover(key, *lines):
        loaded = peer.ask("load", text=text(UNARY, *lines))
        fields = {"op": "neg", "key": key, "kind": "program", "program": loaded["op"]}
        peer.register(**fields, override=True)
        peer.ask("unregister", registration=loaded["registration"])

    cover("CPU", "%y = super()", "%z = call aten::mul.Scalar(%y, 10)", "return %z")
    cover("CPU", "%y = call aten::add.Scalar(%x, 1)", "%z = super(%y)", "return %z")
    cover("AutogradCPU", "%y = super()", "%z = super(x=%y)", "return %z")
    assert values(peer.call("neg", [1])) == [190]
    op = load(peer, UNARY, "%y = super()", "return %y")
    with refused(Code.INVALID_ARGUMENT, "nothing below"):
        peer.call(op, [1])
    with refused(Code.INVALID_ARGUMENT, "aten::neg_", "types"):
        peer.register(op="neg_", key="CPU", kind="program", program=op, override=True)
    with refused(Code.INVALID_ARGUMENT, "takes no kernel"):
        peer.register(op=op, key="CPU")
    with refused(Code.PERMISSION_DENIED, "namespace"):
        peer.ask("define", schema="program::f() -> ()")


def test_a_long_program_gives_way_and_obeys_its_deadline(peer):
    op = load(peer, "() -> ()", "return")
    for _ in range(40):
        op = load(peer, "() -> ()", f"call {op}()", f"call {op}()", "return")
    request = peer.send("call", op=op, timeout_ms=100, stream=1)
    assert values(peer.call("neg", [1])) == [-1]
    with refused(Code.DEADLINE_EXCEEDED):
        peer.result(request)


def test_a_private_program_shares_its_tensors_and_ends_with_its_client(peer, host):
    host.ask("put", id=1, tensor=tensor([1]))
    lines = '%w = weight "w"', "%y = call aten::add_.Tensor(%w, %x)", "return %y"
    op = load(host, UNARY, *lines, tensors={"w": {"id": 1}}, name="count")
    host.ask("write", id=1, data=np.float32(10).tobytes())
    assert values(peer.call(op, [5])) == held(host, 1) == [15]
    with refused(Code.ALREADY_EXISTS, "client's own"):
        load(peer, UNARY, "return %x", name="count", publish=True, replace=True)
    with refused(Code.PERMISSION_DENIED):
        peer.ask("unload", name="count")
    host.close()
    await_stats(peer, registrations=0, tensor_bytes=0)
    assert peer.ask("programs") == []


def test_a_published_program_outlasts_its_client_and_running_calls_outlast_it(daemon, peer, host):
    def publish(by, w, **fields):
        lines = (
            '%w = weight "w"',
            "call t::wait()",
            "%y = call aten::mul.Tensor(%x, %w)",
            "return %y",
        )
        return load(by, UNARY, *lines, tensors={"w": tensor([w])}, name="m", publish=True, **fields)

    define(host, "t::wait() -> ()", key="CompositeExplicitAutograd")
    with daemon.connect() as author:
        op = publish(author, 2)
    caller = load(peer, UNARY, f"%y = call {op}(%x)", "return %y")
    first, waiting = begin(peer, host, op, [1], stream=1)
    with refused(Code.ALREADY_EXISTS, "replace"):
        publish(peer, 3)
    publish(peer, 3, replace=True)
    listed = peer.ask("programs")[-1]
    assert (listed["op"], listed["instructions"], listed["weight_bytes"]) == (op, 4, 4)
    second, also_waiting = begin(peer, host, caller, [1], stream=2)
    peer.ask("unload", name="m")
    assert is_pending(peer, first)
    waiting.reply([])
    also_waiting.reply([])
    assert [values(peer.result(request)) for request in (first, second)] == [[2], [3]]
    with refused(Code.NOT_FOUND, op):
        peer.call(caller, [1])
    assert peer.ask("stats").get("tensor_bytes", 0) == 0


def test_published_weights_are_read_only_copies(peer):
    peer.ask("put", id=1, tensor=tensor([1]))
    shared = {"tensors": {"w": {"id": 1}}, "publish": True}
    read = load(peer, "() -> Tensor", '%w = weight "w"', "return %w", name="read", **shared)
    lines = '%w = weight "w"', "%y = call aten::neg_(%w)", "return"
    write = load(peer, "() -> ()", *lines, name="write", **shared)
    peer.call("neg_", {"id": 1})
    with refused(Code.PERMISSION_DENIED, "read-only"):
        peer.call(write)
    assert values(peer.call(read)) == [1]
    for name in (read, write):
        peer.ask("unload", name=name)


@pytest.mark.flags("--max-program", "1K")
def test_bytes_and_text_load_alike_up_to_the_limit(peer):
    code = peer.ask("assemble", text=text(UNARY, "%y = call aten::neg(%x)", "return %y"))
    op = peer.ask("load", program=code)["op"]
    assert values(peer.call(op, [1])) == [-1]
    assert peer.ask("assemble", text=peer.ask("disassemble", name=op)) == code
    with refused(Code.RESOURCE_EXHAUSTED, "--max-program"):
        load(peer, UNARY, "#" * 1024, "return %x")


def test_explain_says_that_no_key_has_a_part_in_calling_a_program(peer):
    told = peer.ask("explain", op=load(peer, UNARY, "return %x"), args=[[1]])
    assert ([step["key"] for step in told["kernels"]], told["masked"]) == (["Program"], [])
