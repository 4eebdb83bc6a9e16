"""Seeded sequences of changes and calls by several clients, compared with registry_model.py.
$OPD_SOAK makes them more and longer."""

import collections
import os
import random
import select

import pytest

from harness import Code, Peer, RpcError, tensor
from harness.peer import PATIENCE
from registry_model import ALIASES, AUTOGRAD, BACKENDS, PLAIN, Model, require
from support import GO_ON, await_stats

SEEDS, STEPS = (40, 5000) if os.environ.get("OPD_SOAK") else (2, 1000)
BUILT_IN = "aten::neg"
OPS = ["t::f", "t::f.o", "u::f"]
OWN_KEYS = ["one", "two", "three"]
SLOTS = BACKENDS + AUTOGRAD + PLAIN


def outcome(action, *args, **fields):
    try:
        return action(*args, **fields)
    except RpcError as error:
        return Code(error.code)


class Client(Peer):
    def pass_calls_on(self, visits):
        self._read()
        while self._take_message():
            while self._invokes:
                invoke = self.next_invoke()
                visits.append((invoke.key, invoke.registration, self))
                invoke.reply(GO_ON)


class World(random.Random):
    def begin(self, daemon):
        self.daemon = daemon
        self.model = Model(BUILT_IN)
        self.clients = [daemon.connect(Client) for _ in range(3)]
        self.seen = collections.Counter()
        self.last_id = 0

    def change(self, client, method, **fields):
        wanted = outcome(getattr(self.model, method), client, **fields)
        got = outcome(client.ask, method, **fields)
        if isinstance(wanted, Code) or isinstance(got, Code):
            assert got is wanted, (method, fields)
        elif wanted:
            wanted.id = self.last_id = got
        self.seen[method, isinstance(got, Code)] += 1

    def define(self, client):
        name = self.choice("xxxy")
        self.change(client, "define", schema=f"{self.choice(OPS)}(Tensor? {name}) -> Tensor")

    def register(self, client):
        self.change(
            client,
            "register",
            op=self.choice([*OPS, *OPS, BUILT_IN, None]),
            key=self.choice([*SLOTS, *BACKENDS, *ALIASES, *ALIASES, *OWN_KEYS]),
            kind=self.choice(["kernel", "kernel", "kernel", "fallthrough"]),
            override=self.random() < 0.6,
        )

    def create_key(self, client):
        everyone = self.random() < 0.4
        name, above = self.choice(OWN_KEYS), self.choice(SLOTS + self.model.own_keys() * 3)
        self.change(
            client, "create_key", name=name, above=above, everyone=everyone, override=everyone
        )

    def unregister(self, client):
        owned = [entry.id for entry in self.model.where(owner=client)]
        anyones = max(self.last_id - self.randrange(20), 0) or 1 << 40
        chosen = self.choice(owned) if owned and self.random() < 0.8 else anyones
        self.change(client, "unregister", registration=chosen)

    def disconnect(self, client):
        client.close()
        self.model.disconnect(client)
        self.clients.remove(client)
        await_stats(self.clients[0], connections=len(self.clients))
        self.clients.append(self.daemon.connect(Client))

    def expect_call(self, op, backend, include, exclude):
        """The clients' kernels that run, and whether a built-in one then answers."""
        require(self.model.where(op=op), Code.NOT_FOUND)
        require(all(map(self.model.has_key, include + exclude)), Code.NOT_FOUND)
        visits = []
        for key, entry in self.model.path(op, self.model.keys(op, backend, include, exclude)):
            if not entry.owner:
                return visits, None
            visits.append((key, entry.id, entry.owner))
        return visits, Code.UNIMPLEMENTED

    def call(self, client):
        op = self.choice([*OPS, BUILT_IN])
        backend = self.choice(BACKENDS if op == BUILT_IN else [*BACKENDS, *BACKENDS, None])
        x = backend and tensor([1], device=backend.lower())
        if backend == "Meta":
            del x["data"]
        named = [*PLAIN, *self.model.own_keys(), *self.sample(OWN_KEYS, self.random() < 0.05)]
        include = [key for key in named if self.random() < 0.5]
        exclude = [key for key in named + AUTOGRAD if self.random() < 0.1]
        fields = {"args": [x], "include": include, "exclude": exclude}
        client.send("call", op=op if "." in op else f"{op}.default", **fields)
        visits = []
        while not client.replies:
            ready = select.select([each.socket for each in self.clients], [], [], PATIENCE)[0]
            assert ready, "the call hangs"
            next(each for each in self.clients if each.socket in ready).pass_calls_on(visits)
        error = client.next_reply()[2]
        wanted = outcome(self.expect_call, op, backend, include, exclude)
        wanted = ([], wanted) if isinstance(wanted, Code) else wanted
        assert (visits, error and error[0]) == wanted, (op, fields, error)
        self.seen["call", bool(error)] += 1
        self.seen["deep"] += len(visits) > 2

    def inspect(self, client):
        op = self.choice([*OPS, BUILT_IN])
        table = outcome(client.ask, "table", op=op)
        if not self.model.where(op=op):
            assert table is Code.NOT_FOUND
            return
        keys = [*SLOTS, "Undefined", *self.model.own_keys()]
        assert {key: table[key] for key in keys} == {key: self.model.slot(op, key) for key in keys}
        owned = sum(entry.owner is not None for entry in self.model.entries)
        assert client.ask("stats")["registrations"] == owned


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_registry_agrees_with_a_model_of_the_manual(daemon, seed):
    world = World(seed)
    world.begin(daemon)
    weights = {
        world.define: 6,
        world.register: 30,
        world.create_key: 3,
        world.unregister: world.choice([8, 20]),
        world.disconnect: 1.5,
        world.call: 30,
        world.inspect: 15,
    }
    for action in world.choices(list(weights), list(weights.values()), k=STEPS):
        action(world.choice(world.clients))
    methods = "define", "register", "create_key", "unregister", "call"
    assert all(world.seen[method, failed] for method in methods for failed in (False, True))
    assert world.seen["deep"]
