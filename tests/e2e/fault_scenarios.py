"""What clients do while the daemon's allocations fail. Each scenario checks its own answers."""

import numpy as np
import safetensors.numpy

from harness import Code, RpcError, array, strided, tensor
from support import GO_ON, define, held, refused, values
from test_segments import at, attach
from test_vmap import Vmap

X, Y, W = {"id": 1}, {"id": 2}, {"id": 3}
UNARY = "(Tensor x) -> Tensor"
ROWS = np.arange(6, dtype=np.float32).reshape(2, 3)


def twice(invoke):
    return [tensor(array(invoke.args[0]) * 2)]


def calls(peer):
    assert values(peer.call("add", [1, 2], [3, 4], kwargs={"alpha": 2})) == [7, 10]
    peer.ask("put", id=1, tensor=strided([3, 1, 4, 2], [2, 2], [1, 2]))
    peer.call("mm", X, X, keep=[2])
    assert held(peer, 2) == [[13, 20], [5, 8]]
    (rows,) = peer.call("unbind.int", Y, keep=True)
    assert values(peer.call("cat", [{"id": row["id"]} for row in rows])) == [13, 20, 5, 8]
    peer.ask("allocate", id=3, dtype="float32", shape=[0])
    peer.call("neg.out", X, kwargs={"out": W})
    peer.ask("write", id=3, data=np.float32([9]).tobytes(), start=1)
    assert held(peer, 3) == [[-3, 9], [-1, -2]]
    peer.ask("free", ids=[1, 2])
    with refused(Code.INVALID_ARGUMENT):
        peer.call("mm", W, [1])
    with refused(Code.NOT_FOUND):
        peer.call("neg", X, timeout_ms=60000, stream=5)


def large_tensors(peer):
    ones = np.ones(300_000, np.float32)
    peer.ask("put", id=1, tensor=tensor(ones))
    assert (array(peer.call("add", X, X)[0]) == 2).all()
    (snapshot,) = peer.call("neg", X, inline_limit=16)
    assert array(peer.ask("get", id=snapshot["id"], start=5, count=2)).tolist() == [-1, -1]


def segments(peer):
    elements = attach(peer)
    peer.call("neg.out", at(1, 2), kwargs={"out": at(4, 2)})
    assert elements[4:6].tolist() == [-1, -2]
    peer.ask("put", id=1, tensor=at(2, 2), share=True)
    peer.call("view", at(6, 2), [1, 2], keep=[2])
    peer.ask("get", id=2, into=at(8, 2))
    peer.ask("write", id=1, **{"from": at(8, 2)})
    peer.ask("detach", id=1)
    assert held(peer, 1) == [6, 7]


def registration(peer):
    schema = 't::f.o(Tensor(a) x, int[2] n=[1, 2], *, str s="a", Tensor? y=None) -> Tensor(a)'
    defined = peer.ask("define", schema=schema)
    assert peer.ask("schema", op="t::f.o") == schema
    assert "x_bdim" in peer.ask("schema", op="t::f.o", key="BatchRule")
    factory = "ScalarType? dtype, Layout? layout, Device? device, bool? pin_memory"
    peer.ask("define", schema=f"t::make({factory}) -> Tensor")
    kernel = peer.register(op="t::f.o", key="CompositeImplicitAutograd")
    peer.ask("create_key", name="mine", above="Python")
    peer.register(key="mine", kind="fallthrough")
    peer.ask("name_backend", name="chip", key="PrivateUse1")
    peer.register(key="chip", kind="cpu")
    assert values(peer.call("neg", tensor([1], device="chip"))) == [-1]
    assert peer.ask("table", op="t::f.o")["CPU"] == {"kind": "kernel", "registration": kernel}
    peer.ask("unregister", registration=kernel)
    peer.ask("unregister", registration=defined)
    with refused(Code.NOT_FOUND):
        peer.ask("schema", op="t::f.o")


def reports(peer):
    watch = peer.ask("watch", op="neg")
    assert values(peer.call("neg", [1])) == [-1]
    assert all(call["op"] == "aten::neg" for call in peer.ask("read_watch", watch=watch)["calls"])
    assert peer.ask("explain", op="neg", args=[[1]])["kernels"][-1]["key"] == "CPU"
    assert "aten::neg" in peer.ask("ops")
    assert peer.ask("info")["protocol"] == 1
    assert peer.ask("stats")["registrations"] == 1
    assert any(layer["name"] == "Python" for layer in peer.ask("layers"))


def remote_kernels(peer):
    def nested(invoke):
        (doubled,) = invoke.call("t::twice", {"id": invoke.args[0]["id"]}, keep=True)
        return [{"id": doubled["id"]}]

    def view(invoke):
        (row,) = invoke.call("select.int", {"id": invoke.args[0][0]["id"]}, 0, 1, keep=True)
        return [[{"id": row["id"]}]]

    def broken(_):
        raise RpcError(Code.FAILED_PRECONDITION, "broken")

    define(peer, f"t::twice{UNARY}", twice)
    peer.register(lambda _: GO_ON, op="t::twice", key="AutogradCPU")
    peer.register(lambda invoke: invoke.ask("redispatch"), op="t::twice", key="ADInplaceOrView")
    define(peer, f"t::nested{UNARY}", nested, data=False)
    assert values(peer.call("t::nested", tensor([1, 2]))) == [2, 4]
    define(peer, "t::rows(Tensor[] xs) -> Tensor[]", view)
    assert values(peer.call("t::rows", [tensor(ROWS)])[0]) == [3, 4, 5]
    define(peer, "t::into(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", twice)
    peer.ask("allocate", id=1, dtype="float32", shape=[0])
    peer.call("t::into", tensor([4]), kwargs={"out": X})
    assert held(peer, 1) == [8]
    define(peer, f"t::broken{UNARY}", broken)
    with refused(Code.FAILED_PRECONDITION):
        peer.call("t::broken", X)


def leaving_inside_a_kernel(peer):
    def leave(invoke):
        invoke.call("neg", {"id": invoke.args[0]["id"]}, keep=[2])
        invoke.send("call", op="t::held", args=[Y])
        peer.send("call", op="neg", args=[[1]])
        raise Left

    define(peer, f"t::held{UNARY}")
    define(peer, f"t::leave{UNARY}", leave)
    peer.call("t::leave", tensor([1]), timeout_ms=60000)


class Left(Exception):
    """Ends a scenario wherever it is."""


def vmap(peer):
    def rule(invoke):
        return [*twice(invoke), invoke.args[1]]

    define(peer, f"t::twice{UNARY}", twice)
    outer = Vmap(peer, 2)
    x = outer.wrap(ROWS)
    assert outer.read(outer.call("t::twice", x)) == (2 * ROWS).tolist()
    peer.register(rule, op="t::twice", key="BatchRule")
    assert outer.read(outer.call("t::twice", x)) == (2 * ROWS).tolist()
    inner = Vmap(peer, 3, outer)
    y = inner.call("add", inner.wrap(x), 1)
    assert outer.read(outer.call("sum", inner.unwrap(y))) == [6, 15]


def modes_and_autocast(peer):
    def again(invoke):
        return invoke.call(invoke.op, *({"id": arg["id"]} for arg in invoke.args))

    for name in "old", "new":
        peer.ask("create_mode", name=name)
    peer.register(lambda _: GO_ON, key="Python", mode="old")
    peer.register(again, key="Python", mode="new", op="mm", name="again")
    x = tensor([[2]])
    (product,) = peer.call("mm", x, x, modes=["old", "new"], autocast="bfloat16")
    assert (product["dtype"], values([product])) == ("bfloat16", [[4]])


def traces(peer):
    for number in 1, 3:
        peer.ask("put", id=number, tensor=tensor([number, 1]))
    with peer.as_one_step():
        trace = peer.ask("create_trace", inputs=[X])
        peer.call("mul", X, W, keep=[2], trace=trace)
        peer.call("add_", Y, tensor([10, 20]), trace=trace)
        peer.ask("put", id=4, tensor=tensor([7]), trace=trace)
        peer.call("cat", [Y, {"id": 4}], keep=[5], trace=trace)
        peer.call("abs_", W, trace=trace)
        peer.ask("get", id=3, trace=trace)
        made = peer.ask("end_trace", trace=trace, results=[{"id": 5}])
    assert values(peer.call(made["op"], [tensor([2, 2]), W])[0]) == [16, 22, 7]
    with refused(Code.FAILED_PRECONDITION):
        peer.call(made["op"], [tensor([2]), W])


PROGRAM = """program(Tensor x, Tensor(a!) count, float slope=0.5) -> (Tensor, Tensor[])
  save %count
  %w = weight "w"
  %rows = size %x, 0
  guard %rows, 2, "two rows"
  %y = call aten::linear(%x, %w) @ "model.py:7"
  %z = call aten::relu(%y)
  %both = list %z, %y
  %all = call aten::cat(%both, dim=1)
  %scaled = call aten::mul.Scalar(%all, %slope)
  %parts = call aten::unbind.int(%x)
  %counted = call aten::add_.Scalar(%count, 1)
  return %scaled, %parts"""


def programs(peer):
    file = safetensors.numpy.save({"w": np.float32([[1, 0, -1]])})
    code = peer.ask("assemble", text=PROGRAM)
    loaded = peer.ask("load", program=code, weights=tensor(np.frombuffer(file, np.uint8)), name="p")
    peer.ask("put", id=1, tensor=tensor([0]))
    assert values(peer.call(loaded["op"], tensor(ROWS), X)[:1]) == [[0, -1], [0, -1]]
    with refused(Code.FAILED_PRECONDITION):
        peer.call(loaded["op"], tensor([1]), X)
    assert peer.ask("assemble", text=peer.ask("disassemble", name="p")) == code
    assert [each["name"] for each in peer.ask("programs")] == ["p"]


def long_texts(peer):
    """They outgrow the first buffer of a stream in memory."""
    schema = f't::long(str a="{"a" * 6000}", str b="{"b" * 6000}") -> ()'
    peer.ask("define", schema=schema)
    assert peer.ask("schema", op="t::long") == schema
    guards = [f'guard %x, 1, "{letter * 4000}"' for letter in "abc"]
    text = "\n".join(["program(int x) -> int", *guards, "return %x"])
    peer.ask("load", text=text, name="long")
    printed = peer.ask("disassemble", name="long")
    assert all(guard in printed for guard in guards)


def programs_as_kernels(peer):
    lines = [
        f"program{UNARY}",
        '%w = weight "w"',
        "%y = super()",
        "%z = call aten::mul.Tensor(%y, %w)",
    ]
    fields = {"text": "\n".join([*lines, "return %z"]), "name": "published", "publish": True}
    peer.ask("load", tensors={"w": tensor([2])}, **fields)
    with peer.checking_after_a_failure(lambda: peer.ask("disassemble", name="published")):
        peer.ask("load", tensors={"w": tensor([3])}, replace=True, **fields)
    peer.register(op="neg", key="CPU", kind="program", program="published", override=True)
    peer.ask("unload", name="published")
    assert values(peer.call("neg", tensor([1]))) == [-3]


def unary_calls(peer):
    assert values(peer.unary("call", op="neg", args=[[1]])) == [-1]
    peer.unary("put", peer.welcome.token, id=1, tensor=tensor([5]))
    assert held(peer, 1) == [5]
    with refused(Code.NOT_FOUND):
        peer.unary("call", op="nothing")
