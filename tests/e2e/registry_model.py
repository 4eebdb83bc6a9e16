"""The rules of docs/dispatch.md, by brute force: one list of registrations, searched afresh for
each question. It has no tables, stacks or masks."""

from dataclasses import dataclass

from harness import Code, RpcError

EXPLICIT, IMPLICIT = "CompositeExplicitAutograd", "CompositeImplicitAutograd"
BACKENDS = ["CPU", "PrivateUse1", "Meta"]
AUTOGRAD = [f"Autograd{backend}" for backend in BACKENDS]
ALIASES = {EXPLICIT: BACKENDS, IMPLICIT: BACKENDS + AUTOGRAD, "Autograd": AUTOGRAD}
PLAIN = ["BackendSelect", "ADInplaceOrView", "AutocastCPU"]
ROWS = ["Backend", "BackendSelect", "ADInplaceOrView", "Autograd", "AutocastCPU"]
"""Lowest first. A row stands for its keys of all backends."""


@dataclass(eq=False)
class Entry:
    kind: str
    """definition, key, kernel or fallthrough"""
    op: str | None = None
    key: str | None = None
    owner: object = None
    id: int | None = None
    schema: str | None = None
    everyone: bool = False


def row_of(key):
    return "Backend" if key in BACKENDS else "Autograd" if key in AUTOGRAD else key


def require(condition, code):
    if not condition:
        raise RpcError(code, "by the model")


class Model:
    """A method that changes it raises what the daemon should, or gives the new entry."""

    def __init__(self, built_in_op):
        self.rows = list(ROWS)
        self.entries = [
            Entry("definition", built_in_op),
            *(Entry("kernel", built_in_op, key) for key in ("CPU", "Meta")),
            *(Entry("fallthrough", None, key) for key in PLAIN + AUTOGRAD),
        ]

    def where(self, **wanted):
        """Newest first."""
        return [e for e in reversed(self.entries) if wanted.items() <= vars(e).items()]

    def own_keys(self):
        return [entry.key for entry in self.where(kind="key")]

    def has_key(self, key):
        return key in [*BACKENDS, *AUTOGRAD, *ALIASES, *PLAIN, *self.own_keys()]

    def stack(self, op, key):
        return [entry for entry in self.where(op=op, key=key) if entry.kind != "key"]

    def add(self, *fields, **named):
        self.entries.append(Entry(*fields, **named))
        return self.entries[-1]

    def define(self, owner, schema):
        op = schema.partition("(")[0]
        require(all(entry.schema == schema for entry in self.where(op=op)), Code.ALREADY_EXISTS)
        return self.add("definition", op, owner=owner, schema=schema)

    def register(self, owner, op, key, kind, override):
        require(not op or self.where(op=op), Code.NOT_FOUND)
        require(self.has_key(key), Code.NOT_FOUND)
        covers = any(entry.owner for entry in self.stack(op, key))
        definers = [entry.owner for entry in self.where(kind="definition", op=op)]
        is_own_key = key == "PrivateUse1" or self.where(kind="key", key=key, owner=owner)
        harmless = not covers and (is_own_key or definers[-1:] == [owner])
        require(override or harmless, Code.PERMISSION_DENIED)
        return self.add(kind, op, key, owner, schema=self.where(op=op)[0].schema if op else None)

    def create_key(self, owner, name, above, everyone, override):
        require(self.has_key(above), Code.NOT_FOUND)
        require(override or not everyone, Code.PERMISSION_DENIED)
        require(not self.has_key(name), Code.ALREADY_EXISTS)
        self.rows.insert(self.rows.index(row_of(above)) + 1, name)
        self.add("fallthrough", None, name)
        return self.add("key", None, name, owner, everyone=everyone)

    def unregister(self, owner, registration):
        require(found := self.where(id=registration), Code.NOT_FOUND)
        (entry,) = found
        require(entry.owner is owner, Code.PERMISSION_DENIED)
        ended = self.where(key=entry.key) if entry.kind == "key" else [entry]
        self.entries = [each for each in self.entries if each not in ended]
        if entry.kind == "key":
            self.rows.remove(entry.key)

    def disconnect(self, owner):
        while owned := self.where(owner=owner):
            self.unregister(owner, owned[0].id)

    def order(self, op, key):
        """All that could fill a slot, best first."""
        if key == "Undefined":
            return self.stack(op, EXPLICIT) + self.stack(op, IMPLICIT)
        sources = [key]
        if key in BACKENDS:
            sources += [EXPLICIT, IMPLICIT]
        if key in AUTOGRAD:
            hidden = self.stack(op, EXPLICIT) or self.stack(op, key.removeprefix("Autograd"))
            sources += ["Autograd"] if hidden else [IMPLICIT, "Autograd"]
        fallbacks = [
            entry
            for entry in self.where(op=None)
            if entry.kind != "key" and key in ALIASES.get(entry.key, [entry.key])
        ]
        return [entry for source in sources for entry in self.stack(op, source)] + fallbacks

    def slot(self, op, key):
        """As `table` gives it."""
        best = next(iter(self.order(op, key)), Entry("none"))
        return {"kind": best.kind, "registration": best.id}

    def keys(self, op, backend, include, exclude):
        """A call's masked key set, highest first. `backend` is None if it has no tensor."""
        rows = {"BackendSelect", "ADInplaceOrView", *map(row_of, include)}
        rows |= {entry.key for entry in self.where(everyone=True)}
        rows |= {"Backend", "Autograd"} if backend else set()
        rows -= set(map(row_of, exclude))
        names = {"Backend": backend, "Autograd": f"Autograd{backend}"}
        keys = [names.get(row, row) for row in reversed(self.rows) if row in rows]
        return [key for key in keys if self.slot(op, key)["kind"] != "fallthrough"]

    def path(self, op, keys):
        """The key and the entry of each kernel that a call reaches, if each passes it on."""
        for key in keys:
            order = self.order(op, key)
            if not order:
                return
            if key in BACKENDS:
                break
            yield key, order[0]
        else:
            key = "Undefined"
        for last in [key, "CPU"] if key == "PrivateUse1" else [key]:
            if self.slot(op, last)["kind"] != "kernel":
                return
            yield from ((last, entry) for entry in self.order(op, last) if entry.kind == "kernel")
