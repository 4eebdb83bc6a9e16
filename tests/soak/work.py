"""What callers ask for, and how hosts answer. Elements are small integers, so answers are exact."""

import mmap
import os
import random
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import Code, Invoke, Peer, RpcError, array, tensor
from harness.agents import DIGITS, agent_command
from harness.peer import BasePeer
from harness.ring_peer import memfd
from soak.rig import TIED, WIRES, Fault

Array = NDArray[np.float32]

HOSTS = {"c": DIGITS["c"]} | {wire: 5 + index for index, wire in enumerate(WIRES)}
"""Each host's namespace and digit. The C agent is one, and the others serve its `relay` too."""

LARGE = 100_000
"""Elements that overflow a socket's buffer and a ring, and that libopd stages in a segment."""


def host_relay(peer: BasePeer, name: str) -> None:
    def relay(invoke: Invoke) -> list[Any]:
        x, path = invoke.args
        (scaled,) = invoke.call("mul.Tensor", {"id": x["id"]}, 10, keep=True)
        try:
            (y,) = invoke.call("add.Tensor", {"id": scaled["id"]}, HOSTS[name])
        finally:
            peer.notify("free", ids=[scaled["id"]])
        following, _, rest = path.partition(" ")
        return invoke.call(f"{following}::relay", y, rest) if path else [y]

    peer.ask("define", schema=f"{name}::relay(Tensor x, str path) -> Tensor")
    peer.register(relay, op=f"{name}::relay", key="CPU")


class Route:
    """A call that nests through up to four hosts, perhaps the same one twice."""

    def __init__(self, chance: random.Random) -> None:
        self._names = chance.choices(list(HOSTS), k=chance.randint(1, 4))
        self.op = f"{self._names[0]}::relay"
        self.path = " ".join(self._names[1:])

    def of(self, x: Array) -> Array:
        for name in self._names:
            x = 10 * x + HOSTS[name]
        return x


def expect(got: Any, wanted: Any) -> None:
    if not np.array_equal(got, wanted):
        raise Fault(f"wrong answer: expected {wanted}, got {got}")


class Caller:
    """Each step leaves nothing behind, unless it is cut short."""

    def __init__(self, peer: BasePeer, socket: Path, chance: random.Random) -> None:
        self._peer = peer
        self._socket = socket
        self._chance = chance
        self._numbers = np.random.default_rng(chance.getrandbits(64))
        self.local: list[Callable[[], None]] = [self.pipeline, self.handles, self.product]
        self.local += [self.program, self.vmap]
        self.remote: list[Callable[[], None]] = [self.nested, self.nested_in_program]
        self.remote += [self.nested_in_vmap, self.impatient, self.through_libopd]
        if isinstance(peer, Peer):
            self.local.append(self.segment)
            self.remote.append(self.nested_on_segment)

    def _array(self, *shape: int) -> Array:
        shape = shape or (self._chance.choice([1, 4, 50, 3000, LARGE]),)
        return self._numbers.integers(0, 100, shape).astype(np.float32)

    def pipeline(self) -> None:
        inputs = [self._array(4) for _ in range(16)] + [self._array()]
        self._chance.shuffle(inputs)
        requests = [
            self._peer.send("call", op="neg", args=[tensor(x)], stream=self._chance.randrange(3))
            for x in inputs
        ]
        for x, request in zip(inputs, requests, strict=True):
            expect(array(self._peer.result(request)[0]), -x)

    def handles(self) -> None:
        x = self._array()
        self._peer.notify("put", id=1, tensor=tensor(x))
        self._peer.notify("call", op="add.Tensor", args=[{"id": 1}, {"id": 1}], keep=[2])
        self._peer.notify("call", op="add_.Tensor", args=[{"id": 2}, {"id": 1}])
        request = self._peer.send("get", id=2)
        self._peer.notify("free", ids=[1, 2])
        expect(array(self._peer.result(request)), 3 * x)

    def product(self) -> None:
        """Large enough for the pool."""
        a, b = self._array(200, 160), self._array(160, 200)
        expect(array(self._peer.call("mm", tensor(a), tensor(b))[0]), np.einsum("ij,jk", a, b))

    def _run_program(self, call: str, x: Array) -> Any:
        lines = ["program(Tensor x) -> Tensor", f"%y = call {call}", "%z = call aten::neg(%y)"]
        loaded = self._peer.ask("load", text="\n".join([*lines, "return %z"]))
        try:
            return -array(self._peer.call(loaded["op"], tensor(x))[0])
        finally:
            self._peer.ask("unregister", registration=loaded["registration"])

    def program(self) -> None:
        x = self._array()
        expect(self._run_program("aten::mul.Tensor(%x, %x)", x), x * x)

    def _run_mapped(self, op: str, x: Array, *rest: Any) -> Any:
        level = self._peer.ask("create_level", size=len(x))
        try:
            self._peer.call("opd::batch", tensor(x), 0, levels=[level], keep=[1])
            self._peer.call(op, {"id": 1}, *rest, levels=[level], keep=[2])
            self._peer.call("opd::unbatch", {"id": 2}, 0, levels=[level], keep=[3])
            return array(self._peer.ask("get", id=3))
        finally:
            self._peer.notify("free", ids=[1, 2, 3])
            self._peer.ask("unregister", registration=level)

    def vmap(self) -> None:
        x = self._array(3, 50)
        expect(self._run_mapped("sum", x), x.sum(axis=1))

    def _run_on_segment(self, x: Array, op: str, *rest: Any) -> tuple[Any, Any]:
        """Gives the result, and what the segment holds afterwards."""
        assert isinstance(self._peer, Peer)
        with os.fdopen(memfd(x.nbytes), "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:] = x.tobytes()
            self._peer.ask_with(file.fileno(), "attach", id=1, size=x.nbytes)
            shared = {"segment": 1, "offset": 0, "dtype": "float32", "shape": x.shape}
            try:
                return self._peer.call(op, shared, *rest)[0], np.frombuffer(memory[:], np.float32)
            finally:
                self._peer.notify("detach", id=1)

    def segment(self) -> None:
        x = self._array()
        expect(self._run_on_segment(x, "mul_.Tensor", 3)[1], 3 * x)

    def nested(self, **fields: Any) -> None:
        x, route = self._array(), Route(self._chance)
        expect(array(self._peer.call(route.op, tensor(x), route.path, **fields)[0]), route.of(x))

    def nested_in_program(self) -> None:
        x, route = self._array(), Route(self._chance)
        expect(self._run_program(f'{route.op}(%x, "{route.path}")', x), route.of(x))

    def nested_in_vmap(self) -> None:
        x, route = self._array(2, 50), Route(self._chance)
        expect(self._run_mapped(route.op, x, route.path), route.of(x))

    def nested_on_segment(self) -> None:
        x, route = self._array(), Route(self._chance)
        result, after = self._run_on_segment(x, route.op, route.path)
        expect(array(result), route.of(x))
        expect(after, x)

    def impatient(self) -> None:
        try:
            self.nested(timeout_ms=self._chance.randint(1, 5))
        except RpcError as error:
            if error.code != Code.DEADLINE_EXCEEDED:
                raise

    def through_libopd(self) -> None:
        count, route = self._chance.choice([4, 1000]), Route(self._chance)
        op, ends = route.op, route.of(np.array([1, count], np.float32))
        words: list[object] = [op, count, route.path]
        if self._chance.randrange(2):
            words, ends = ["c::twice", LARGE], np.array([2, 2 * LARGE], np.float32)
        command = [*TIED, *agent_command("c", self._socket, "call", *words)]
        verdict, first, rest = subprocess.check_output(command, text=True).split(" ", 2)
        if verdict == "error":
            raise RpcError(int(first), rest)
        expect([int(first), int(rest)], ends)
