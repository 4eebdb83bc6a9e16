"""Definitions, registrations, who may make them, and the table that they give."""

import pytest

from harness import Code
from support import await_stats, begin, define, refused, values

pytestmark = pytest.mark.both_wires

SCHEMA = "t::f(Tensor x) -> Tensor"
BACKENDS = ["CPU", "PrivateUse1", "PrivateUse2", "PrivateUse3", "Meta"]
AUTOGRAD = [f"Autograd{backend}" for backend in BACKENDS]
IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"


def winner(peer, key, op="t::f"):
    return peer.ask("table", op=op)[key]["registration"]


def slots_of(peer, registration):
    table = peer.ask("table", op="t::f")
    return {key for key, slot in table.items() if slot["registration"] == registration}


def test_every_listed_operator_has_a_schema_under_that_name(peer):
    peer.ask("define", schema=" t :: f . g(Tensor x,float y=1)->(Tensor)")
    schemas = {name: peer.ask("schema", op=name) for name in peer.ask("ops")}
    assert all(text.startswith(f"{name}(") for name, text in schemas.items())
    assert schemas["t::f.g"] == "t::f.g(Tensor x, float y=1.) -> Tensor"
    assert peer.ask("schema", op="add.Tensor") == schemas["aten::add.Tensor"]


def test_unknown_names_are_not_found(peer):
    for method, fields in [
        ("call", {"op": "t::absent"}),
        ("call", {"op": "add.absent"}),
        ("call", {"op": "neg", "args": [1], "exclude": ["absent"]}),
        ("schema", {"op": "absent"}),
        ("table", {"op": "absent"}),
        ("register", {"op": "t::absent", "key": "CPU", "kind": "kernel"}),
        ("register", {"op": "neg", "key": "absent", "kind": "kernel"}),
    ]:
        with refused(Code.NOT_FOUND, "absent"):
            peer.ask(method, **fields)


def test_a_bad_schema_is_refused_with_its_place(peer):
    with refused(Code.INVALID_ARGUMENT, "t::f", "character 6", "Tensr"):
        peer.ask("define", schema="t::f(Tensr x) -> Tensor")


def test_the_aten_namespace_is_the_daemons(peer):
    for schema in ("aten::mine(Tensor x) -> Tensor", "aten::neg.mine(Tensor x) -> Tensor"):
        with refused(Code.PERMISSION_DENIED, "aten"):
            peer.ask("define", schema=schema)


def test_a_different_schema_under_the_same_name_is_refused(peer, host):
    peer.ask("define", schema=SCHEMA)
    with refused(Code.ALREADY_EXISTS, "t::f"):
        host.ask("define", schema="t::f(Tensor y) -> Tensor")


def test_an_operator_lasts_while_any_definition_or_registration_does(peer, host):
    mine = peer.ask("define", schema=SCHEMA)
    theirs = host.ask("define", schema="t::f( Tensor x )->(Tensor)")
    kernel = host.register(op="t::f", key="PrivateUse1")
    assert peer.ask("stats")["registrations"] == 3
    for owner, registration in ((peer, mine), (host, theirs), (host, kernel)):
        assert "t::f" in peer.ask("ops")
        assert owner.ask("unregister", registration=registration) is None
    assert "t::f" not in peer.ask("ops")
    peer.ask("define", schema="t::f(int other) -> ()")


def test_only_its_maker_removes_a_registration_and_only_once(peer, host):
    registration = define(host, SCHEMA)
    with refused(Code.PERMISSION_DENIED):
        peer.ask("unregister", registration=registration)
    host.ask("unregister", registration=registration)
    with refused(Code.NOT_FOUND):
        host.ask("unregister", registration=registration)


@pytest.mark.parametrize("op", ["t::f", None], ids=["kernels", "fallbacks"])
def test_the_newest_wins_and_any_can_be_removed(peer, op):
    peer.ask("define", schema=SCHEMA)
    stack = [peer.register(lambda _, n=n: [[n]], op=op, key="CPU", override=True) for n in range(4)]
    for removed, survivor in ((1, 3), (3, 2), (2, 0)):
        peer.ask("unregister", registration=stack[removed])
        assert winner(peer, "CPU") == stack[survivor]
        assert values(peer.call("t::f", [0])) == [survivor]


@pytest.mark.parametrize("key", ["CPU", "PrivateUse1", "Autograd"])
def test_covering_a_registration_needs_override_even_if_it_is_ones_own(peer, key):
    define(peer, SCHEMA, key=key)
    with refused(Code.PERMISSION_DENIED, "override"):
        peer.register(op="t::f", key=key, kind="fallthrough")
    peer.register(op="t::f", key=key, override=True)


def test_covering_a_fallback_needs_override_only_for_another_fallback(peer, host):
    host.register(key="PrivateUse2")
    peer.register(op="neg", key="PrivateUse2")
    with refused(Code.PERMISSION_DENIED, "override"):
        peer.register(key="PrivateUse2")


@pytest.mark.parametrize("op", ["t::f", "aten::neg", None])
@pytest.mark.parametrize("key", ["CPU", "Tracer", "AutogradPrivateUse1", "Autograd"])
def test_rerouting_other_clients_tensors_needs_override(peer, host, op, key):
    if op is None and key == "Autograd":
        key = "AutogradCPU"
    host.ask("define", schema=SCHEMA)
    peer.ask("define", schema=SCHEMA)
    with refused(Code.PERMISSION_DENIED, "override"):
        peer.register(op=op, key=key)
    peer.register(op=op, key=key, override=True)


def test_an_operator_passes_to_its_oldest_live_definition(peer, host):
    first = host.ask("define", schema=SCHEMA)
    peer.ask("define", schema=SCHEMA)
    host.ask("unregister", registration=first)
    host.ask("define", schema=SCHEMA)
    with refused(Code.PERMISSION_DENIED, "override"):
        host.register(op="t::f", key="CPU")
    peer.register(op="t::f", key="CPU")


def test_a_fresh_table_has_only_built_in_fallthroughs(peer):
    peer.ask("define", schema=SCHEMA)
    table = peer.ask("table", op="t::f")
    assert all(slot["registration"] is None for slot in table.values())
    for key in ["BackendSelect", "ADInplaceOrView", "AutocastCPU", "Tracer", *AUTOGRAD]:
        assert table[key]["kind"] == "fallthrough"
    for key in ["Undefined", *BACKENDS[:-1]]:
        assert table[key]["kind"] == "none"
    assert peer.ask("table", op="neg")["CPU"] == {"kind": "kernel", "registration": None}


@pytest.mark.parametrize(
    ("alias", "keys"),
    [
        (EXPLICIT, [*BACKENDS, "Undefined"]),
        (IMPLICIT, [*BACKENDS, *AUTOGRAD, "Undefined"]),
        ("Autograd", AUTOGRAD),
    ],
)
def test_an_alias_key_fills_its_slots(peer, alias, keys):
    assert slots_of(peer, define(peer, SCHEMA, key=alias)) == set(keys)


@pytest.mark.parametrize(
    ("slot", "ranking"),
    [
        ("Meta", ["Meta", EXPLICIT, IMPLICIT]),
        ("AutogradCPU", ["AutogradCPU", IMPLICIT, "Autograd"]),
    ],
)
def test_a_slot_takes_the_first_in_its_ranking_however_old(peer, slot, ranking):
    peer.ask("define", schema=SCHEMA)
    registrations = [peer.register(op="t::f", key=key) for key in ranking]
    registrations.append(peer.register(key=slot, override=True))
    for registration in registrations:
        assert winner(peer, slot) == registration
        peer.ask("unregister", registration=registration)


@pytest.mark.parametrize(("key", "lost"), [("CPU", ["AutogradCPU"]), (EXPLICIT, AUTOGRAD)])
def test_a_backend_kernel_takes_the_implicit_one_out_of_autograd(peer, key, lost):
    implicit = define(peer, SCHEMA, key=IMPLICIT)
    backend = peer.register(op="t::f", key=key, kind="fallthrough")
    assert set(AUTOGRAD) - slots_of(peer, implicit) == set(lost)
    peer.ask("unregister", registration=backend)
    peer.register(key="CPU", override=True)
    assert set(AUTOGRAD) <= slots_of(peer, implicit)


def test_a_fallback_reaches_operators_defined_later(peer):
    fallback = peer.register(key="PrivateUse3")
    peer.ask("define", schema=SCHEMA)
    assert slots_of(peer, fallback) == {"PrivateUse3"}


def test_what_a_client_covered_comes_back_when_it_goes(peer, host):
    before = peer.ask("table", op="neg"), peer.ask("ops")
    define(host, SCHEMA)
    host.register(op="neg", key="CPU", override=True)
    host.register(op="neg", key="Tracer", kind="fallthrough", override=True)
    host.register(key="AutogradCPU", override=True)
    assert peer.ask("table", op="neg") != before[0]
    host.close()
    await_stats(peer, registrations=0)
    assert (peer.ask("table", op="neg"), peer.ask("ops")) == before
    assert values(peer.call("neg", [1])) == [-1]


def test_a_running_call_outlives_its_operator(peer, host):
    definition = host.ask("define", schema=SCHEMA)
    kernel = host.register(op="t::f", key="CPU")
    request, invoke = begin(peer, host, "t::f", [1])
    queued = peer.send("call", op="t::f", args=[[1]])
    peer.ask("info", stream=1)
    for registration in (kernel, definition):
        host.ask("unregister", registration=registration)
    host.ask("define", schema="t::f(str other) -> ()")
    invoke.reply([[2]])
    assert values(peer.result(request)) == [2]
    assert peer.next_reply()[1] == queued
