"""What a guest can and cannot do. A client over TCP is one, which takes no second uid."""

import os

import pytest

from harness import Code, tensor
from harness.grpc_peer import GrpcPeer
from support import GO_ON, await_stats, begin, define, refused, values

TWICE = "demo::twice(Tensor x) -> Tensor"
SECRET = 12345
SCALE = """program(Tensor x) -> Tensor
%w = weight "w"
%y = call aten::mul.Tensor(%x, %w)
return %y"""


@pytest.fixture
def daemon(shared):
    yield shared
    shared.disconnect()
    last = shared.connect()
    await_stats(last, connections=1, registrations=0, frames=0)
    for program in last.ask("programs"):
        last.ask("unload", name=program["name"])
    last.close()


@pytest.fixture
def owner(daemon):
    return daemon.connect()


@pytest.fixture
def guest(daemon):
    return daemon.connect_tcp()


def denied(right="override"):
    return refused(Code.PERMISSION_DENIED, f"--allow {right}")


def load(peer, weight=SECRET, **fields):
    return peer.ask("load", text=SCALE, tensors={"w": tensor([weight])}, **fields)["op"]


def spy_on(guest):
    """Gives the guest a key and a mode, both called `spy`, and returns what they will have seen."""
    seen = []

    def note(invoke):
        seen.append(invoke.op)
        return GO_ON

    guest.ask("create_key", name="spy", above="Python")
    guest.register(note, key="spy")
    guest.ask("create_mode", name="spy")
    guest.register(note, key="Python", mode="spy")
    return seen


# What a guest can do


def test_a_guest_hosts_for_its_own_user(daemon, guest):
    define(guest, TWICE, lambda invoke: invoke.call("mul", invoke.args[0], 2), data=False)
    second = daemon.connect_tcp()
    with guest.serving():
        assert values(second.call("demo::twice", [1, 2])) == [2, 4]
    second.ask("define", schema="demo::twice.other(int x) -> int")
    second.register(lambda _: [[9]], op="demo::twice", key="CPU", override=True)
    assert values(second.call("demo::twice", [1])) == [9]


def test_a_guest_has_its_own_layers_and_programs(guest):
    seen = spy_on(guest)
    guest.register(lambda _: [[7]], op="abs", key="spy")
    op = load(guest, 3)
    assert values(guest.call(op, [2], include=["spy"], modes=["spy"])) == [6]
    assert seen == ["aten::mul.Tensor"] * 2
    assert values(guest.call("abs", [1], include=["spy"])) == [7]
    assert "weight" in guest.ask("disassemble", name=op)

    levels = [guest.ask("create_level", size=2)]
    guest.call("opd::batch", [[1, 2], [3, 4]], levels=levels, keep=[1])
    guest.call("sum", {"id": 1}, levels=levels, keep=[2])
    assert values(guest.call("opd::unbatch", {"id": 2}, levels=levels)) == [3, 7]

    guest.ask("put", id=3, tensor=[1, 2])
    trace = guest.ask("create_trace", inputs=[{"id": 3}])
    guest.call("neg", {"id": 3}, keep=[4], trace=trace)
    made = guest.ask("end_trace", trace=trace, results=[{"id": 4}])
    assert values(guest.call(made["op"], [tensor([5, 6], "int64")])[0]) == [-5, -6]


def test_a_guest_passes_through_an_owners_key_for_everyone(owner, guest):
    owner.ask("create_key", name="audit", above="CPU", everyone=True, override=True)
    owner.register(lambda invoke: invoke.ask("redispatch"), op="neg", key="audit")
    guest.ask("create_key", name="mine", above="Python")
    guest.register(lambda i: i.ask("redispatch", keys=i.keys[:-1]), op="neg", key="mine")
    with owner.serving():
        assert values(guest.call("neg", [1], include=["mine", "audit"])) == [-1]


# Registering


@pytest.mark.parametrize("op", [None, "aten::neg", "demo::twice", "opd::batch"])
def test_a_guest_registers_nothing_that_others_would_meet(owner, guest, op):
    define(owner, TWICE)
    owner.ask("create_key", name="theirs", above="Python")
    aliases = ["BatchRule", "Autograd", "CompositeExplicitAutograd", "CompositeImplicitAutograd"]
    for key in [layer["key"] for layer in guest.ask("layers")] + aliases:
        for kind in "kernel", "fallthrough":
            for override in False, True:
                with denied():
                    guest.register(op=op, key=key, kind=kind, override=override)
    with denied():
        guest.register(op=op, key="PrivateUse1", kind="cpu")


def test_a_guest_leaves_shared_names_and_keys_alone(owner, guest):
    owner.ask("define", schema=TWICE)
    for schema in TWICE, "demo::twice.better(Tensor x) -> Tensor", "opd::batch.x(Tensor x) -> ()":
        with denied():
            guest.ask("define", schema=schema)
    with denied():
        guest.ask("name_backend", name="gpu", key="PrivateUse1")
    with denied():
        guest.ask("create_key", name="all", above="CPU", everyone=True, override=True)
    owner.ask("create_key", name="theirs", above="Python")
    with denied():
        define(guest, "mine::op(Tensor x) -> Tensor", key="theirs", override=True)


def test_what_is_another_users_is_out_of_a_guests_reach(owner, guest):
    key = owner.ask("create_key", name="theirs", above="Python")
    owner.ask("create_mode", name="theirs")
    for scope in {"include": ["theirs"]}, {"modes": ["theirs"]}:
        with denied():
            guest.call("neg", [1], **scope)
    define(guest, TWICE, lambda invoke: invoke.ask("redispatch", keys=["CPU", "theirs"]))
    with denied():
        guest.call("demo::twice", [1])
    with refused(Code.PERMISSION_DENIED):
        guest.register(key="Python", mode="theirs")
    with refused(Code.PERMISSION_DENIED):
        guest.ask("unregister", registration=key)
    for field in (
        {"levels": [owner.ask("create_level", size=1)]},
        {"trace": owner.ask("create_trace")},
    ):
        with refused(Code.NOT_FOUND):
            guest.call("neg", [1], **field)
    with refused(Code.NOT_FOUND):
        guest.ask("read_watch", watch=owner.ask("watch"))


# Names that a guest took first


def test_a_guests_kernel_never_gets_another_users_tensors(owner, guest):
    seen = spy_on(guest)
    define(guest, TWICE, seen.append)
    relay = "program(Tensor x) -> Tensor\n%y = call demo::twice(%x)\nreturn %y"
    ops = ["demo::twice", guest.ask("load", text=relay, name="relay", publish=True)["op"]]
    for op in [*ops, load(guest, name="model")]:
        with denied():
            owner.call(op, [SECRET])
    for scope in {"include": ["spy"]}, {"modes": ["spy"]}:
        with denied():
            owner.call("neg", [SECRET], **scope)
    guest.ask("info")
    assert not seen


def test_a_guests_names_give_way_to_an_owner(owner, guest):
    spy_on(guest)
    define(guest, TWICE)
    define(guest, "demo::twice.closer(int x) -> Tensor")
    load(guest, name="model")
    load(guest, name="public", publish=True)
    guest.ask("create_key", name="gpu", above="CPU")

    define(owner, "demo::twice(Tensor x, int by=2) -> Tensor", lambda _: [[1]])
    assert values(owner.call("demo::twice", 5)) == [1]
    for name in "model", "public":
        assert values(owner.call(load(owner, 2, name=name, publish=True), [2])) == [4]
    owner.ask("create_key", name="spy", above="CPU")
    owner.ask("create_mode", name="spy")
    owner.ask("name_backend", name="gpu", key="PrivateUse1")
    assert guest.ask("stats")["registrations"] == 5
    with denied():
        guest.ask("define", schema=TWICE)
    with refused(Code.ALREADY_EXISTS):
        guest.ask("create_key", name="spy", above="CPU")


def test_a_guest_cannot_keep_an_old_schema_or_every_key(daemon, owner, guest):
    definition = owner.ask("define", schema=TWICE)
    for number in range(48):
        maker = guest if number < 10 else daemon.connect_tcp()
        maker.ask("create_key", name=f"key{number}", above="Python")
    guest.register(op="demo::twice", key="key9")
    owner.ask("unregister", registration=definition)
    owner.ask("define", schema="demo::twice(int x) -> int")
    owner.ask("create_key", name="mine", above="key0")
    assert owner.ask("stats")["keys"] == 48


# Weights and other tensors of an owner's


def test_a_private_program_is_private(owner, guest):
    op = load(owner, name="model")
    relay = f"program(Tensor x) -> Tensor\n%y = call {op}(%x)\nreturn %y"
    relays = [guest.ask("load", text=relay)["op"]]
    relays.append(guest.ask("load", text=relay, name="relay", publish=True)["op"])
    for way in op, *relays:
        with denied():
            guest.call(way, [1])
    with denied():
        guest.ask("disassemble", name=op)
    with denied():
        define(guest, TWICE, kind="program", program=op)
    with refused(Code.ALREADY_EXISTS):
        load(guest, name="model", publish=True, replace=True)
    assert [program["op"] for program in guest.ask("programs")] == relays


@pytest.mark.parametrize("kind", ["kernel", "program"])
@pytest.mark.parametrize("key", ["CPU", "CompositeImplicitAutograd"])
def test_a_guests_layers_stop_at_an_owners_kernel(owner, guest, kind, key):
    seen = spy_on(guest)
    program = load(owner) if kind == "program" else None
    define(
        owner,
        TWICE,
        lambda i: i.call("mul", i.args[0], [SECRET]),
        key,
        kind=kind,
        program=program,
        data=False,
    )
    with owner.serving():
        assert values(guest.call("demo::twice", [2], include=["spy"], modes=["spy"])) == [
            2 * SECRET
        ]
    assert seen == (["demo::twice"] * 2 if key == "CPU" else [])  # a composite runs above both


def test_an_owners_program_gives_a_guests_call_back_with_super(owner, guest):
    seen = spy_on(guest)
    text = "program(Tensor x) -> Tensor\n%a = call aten::abs(%x)\n%y = super(%a)\nreturn %y"
    program = owner.ask("load", text=text)["op"]
    owner.register(op="neg", key="AutogradCPU", kind="program", program=program, override=True)
    for scope in {"include": ["spy"]}, {"modes": ["spy"]}:
        assert values(guest.call("neg", [-2], **scope)) == [-2]
    assert seen == ["aten::neg"] * 2


def test_a_guests_slow_kernel_does_not_turn_an_owners_layer_off(start):
    daemon = start("--kernel-timeout", 500, tcp=True)
    owner, guest, other = daemon.connect(), daemon.connect_tcp(), daemon.connect()
    owner.ask("create_key", name="audit", above="Python", everyone=True, override=True)
    owner.register(op="neg", key="audit")
    guest.ask("create_key", name="slow", above="CPU")
    guest.register(op="neg", key="slow")
    request, invoke = begin(guest, owner, "neg", [1], include=["slow"])
    owner.send("redispatch", parent=invoke.frame)
    with refused(Code.DEADLINE_EXCEEDED, "--kernel-timeout"):
        guest.result(request)
    assert other.ask("explain", op="neg", args=[[1]])["kernels"][0]["key"] == "audit"


def test_a_frame_is_its_hosts_alone(daemon, owner, guest):
    define(owner, TWICE)
    _, invoke = begin(daemon.connect(), owner, "demo::twice", [SECRET])
    with refused(Code.NOT_FOUND):
        guest.ask("redispatch", parent=invoke.frame)
    with refused(Code.NOT_FOUND):
        guest.ask("get", id=invoke.args[0]["id"])


# Publishing


@pytest.mark.both_wires
def test_only_its_publisher_or_an_owner_replaces_a_program(daemon, owner, wire):
    guest = daemon.connect_tcp(wire)
    theirs = load(owner, 2, name="theirs", publish=True)
    with denied("replace"):
        load(guest, name="theirs", publish=True, replace=True)
    with denied("replace"):
        guest.ask("unload", name="theirs")
    assert values(guest.call(theirs, [1])) == [2]

    mine = load(guest, 3, name="mine", publish=True)
    load(daemon.connect_tcp(), 4, name="mine", publish=True, replace=True)
    assert values(owner.call(mine, [1])) == [4]
    guest.ask("unload", name="mine")
    load(guest, name="mine", publish=True)
    load(owner, name="mine", publish=True, replace=True)
    with denied("replace"):
        guest.ask("unload", name="mine")


# Reports


def processes_seen_by(guest, owner):
    owner.ask("create_mode", name="theirs")
    define(owner, TWICE)
    owner.register(key="PrivateUse1", kind="cpu")
    owner.call("neg", {"values": [1], "device": "privateuse1"})
    owners = [layer["owner"] for layer in guest.ask("layers") if layer["kind"] == "mode"]
    owners.append(guest.ask("explain", op="demo::twice", args=[[1]])["kernels"][-1]["owner"])
    return [(each["pid"], bool(each["process"])) for each in owners]


def test_reports_say_nothing_of_other_users_processes_or_calls(daemon, owner):
    guest = daemon.connect_tcp(GrpcPeer)
    assert processes_seen_by(guest, owner) == [(0, False)] * 2
    assert owner.ask("stats")["fallbacks"]
    assert not guest.ask("stats")["fallbacks"]
    for method in "watch", "metrics":
        with denied("watch"):
            guest.ask(method)


# --allow


def test_allow_watch(start):
    daemon = start("--allow", "watch", tcp=True)
    owner, guest = daemon.connect(), daemon.connect_tcp()
    assert guest.ask("info")["rights"] == ["watch"]
    watch = guest.ask("watch")
    assert processes_seen_by(guest, owner) == [(os.getpid(), True)] * 2
    assert "aten::neg" in [call["op"] for call in guest.ask("read_watch", watch=watch)["calls"]]
    with denied():
        guest.register(op="neg", key="CPU", override=True)


def test_allow_override_and_replace(start):
    daemon = start("--allow", "override,replace", tcp=True)
    owner, guest = daemon.connect(), daemon.connect_tcp()
    with refused(Code.PERMISSION_DENIED, "needs 'override'"):
        guest.register(op="neg", key="CPU")
    guest.register(lambda _: [[7]], op="neg", key="CPU", override=True)
    define(guest, TWICE, lambda _: [[8]])
    with guest.serving():
        assert [values(owner.call(op, [1])) for op in ("neg", "demo::twice")] == [[7], [8]]
    assert values(guest.call(load(owner), [1])) == [SECRET]
    op = load(owner, name="model", publish=True)
    load(guest, 2, name="model", publish=True, replace=True)
    assert values(owner.call(op, [1])) == [2]
    guest.ask("unload", name="model")
    with denied("watch"):
        guest.ask("watch")
