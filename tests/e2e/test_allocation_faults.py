"""Fails the daemon's first allocation, then its second, and so on: once, or from then on.

A request must then succeed with the right answer, or fail for lack of memory, or lose its
connection. One that fails is sent again with memory restored, and the scenario must go on as if
nothing had happened. Without $OPD_SOAK, only a sample of the allocations is failed.
"""

import collections
import contextlib
import functools
import itertools
import os
import random

import numpy as np
import pytest

import fault_scenarios as scenarios
from harness import Code, Peer, RpcError, tensor
from harness.failing_daemon import FailingDaemon
from harness.grpc_peer import GrpcPeer
from harness.ring_peer import RingPeer
from support import descriptors, eventually, refused, values
from test_odd_calls import Oddities, parameters

EXHAUSTIVE = bool(os.environ.get("OPD_SOAK"))
FLAGS = ("--threads", 2, "--max-memory", "64M", "--poll-us", 0)
NEVER = 1 << 60
CALLS = 4 if EXHAUSTIVE else 1
SAMPLES = {Peer: 5, RingPeer: 2, GrpcPeer: 1}
ON_BOTH_WIRES = [
    scenarios.calls,
    scenarios.large_tensors,
    scenarios.registration,
    scenarios.reports,
    scenarios.remote_kernels,
    scenarios.leaving_inside_a_kernel,
    scenarios.vmap,
    scenarios.modes_and_autocast,
    scenarios.traces,
    scenarios.programs,
    scenarios.long_texts,
    scenarios.programs_as_kernels,
]
SCENARIOS = {
    Peer: [*ON_BOTH_WIRES, scenarios.segments],
    RingPeer: [scenarios.calls, scenarios.remote_kernels],
    GrpcPeer: [*ON_BOTH_WIRES, scenarios.unary_calls],
}


class Insisting:
    """Mixed into a peer. A kernel's requests aren't repeated: their errors go to its caller."""

    in_one_step = False
    check = None

    def __init__(self, daemon):
        self.daemon = daemon
        super().__init__(daemon.socket)

    def ask(self, method, **fields):
        once = functools.partial(super().ask, method, **fields)
        return once() if "parent" in fields else self.insist(once)

    def ask_with(self, *args, **fields):
        return self.insist(functools.partial(super().ask_with, *args, **fields))

    def unary(self, *args, **fields):
        return self.insist(functools.partial(super().unary, *args, **fields))

    def insist(self, request):
        try:
            return request()
        except RpcError as error:
            if not self.daemon.has_failed():
                raise
            if error.code == Code.UNAVAILABLE or self.in_one_step:
                raise scenarios.Left from error
            self.daemon.relent()
            if self.check:
                self.check()
            if error.code != Code.RESOURCE_EXHAUSTED:
                with refused(error.code):
                    request()
                raise
        return request()

    @contextlib.contextmanager
    def checking_after_a_failure(self, check):
        self.check = check
        yield
        self.check = None

    @contextlib.contextmanager
    def as_one_step(self):
        """For requests of which none can be repeated alone."""
        self.in_one_step = True
        yield
        self.in_one_step = False


def state(peer):
    stats = peer.ask("stats") | {"fallbacks": "only a history"}
    return [stats, len(peer.ask("ops")), values(peer.call("neg", [1]))]


def answers_http2(daemon):
    """The first such connection makes the daemon load its protobuf descriptors, for good."""
    with Peer(daemon.socket) as peer, contextlib.suppress(ConnectionError):
        peer.send_bytes(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        peer.await_input()
        return bool(peer.socket.recv(1))
    return False


def left_at_exit(daemon):
    """First it makes all that it makes only once: gRPC's descriptors, and for large messages a
    buffer and a thread."""
    assert answers_http2(daemon)
    with Peer(daemon.socket) as peer:
        assert values(peer.call("sum", tensor(np.ones(5 << 18, np.float32)))) == 5 << 18
    return daemon.left_at_exit()


@pytest.fixture(scope="module")
def left_by_an_idle_daemon():
    """What the C library and others never free."""
    with FailingDaemon(*FLAGS) as daemon:
        return left_at_exit(daemon)


@pytest.fixture
def daemon(left_by_an_idle_daemon):
    with FailingDaemon(*FLAGS) as daemon:
        yield daemon
        assert left_at_exit(daemon) == left_by_an_idle_daemon


def run(daemon, scenario, wire):
    try:
        peer = type("Client", (Insisting, wire), {})(daemon)
    except (ConnectionError, RpcError):
        if not daemon.has_failed():
            raise
        return
    try:
        with peer, contextlib.suppress(scenarios.Left):
            scenario(peer)
    except ConnectionError:
        if daemon.control.count < daemon.control.first:
            raise


@pytest.mark.parametrize(("wire", "scenario"), [(w, s) for w in SCENARIOS for s in SCENARIOS[w]])
def test_each_run_ends_in_the_right_answers_or_a_clean_error(daemon, wire, scenario):
    bystander = daemon.connect()
    at_rest, open_at_rest = state(bystander), descriptors(daemon)
    assert answers_http2(daemon)

    def attempt(number, lasting):
        with daemon.failing(number, lasting, scenario.__name__):
            run(daemon, scenario, wire)
            eventually(lambda: descriptors(daemon), open_at_rest)
            daemon.relent()
            for program in bystander.ask("programs"):
                with contextlib.suppress(RpcError):
                    bystander.ask("unload", name=program["name"])
            eventually(lambda: state(bystander), at_rest)

    attempt(NEVER, False)
    count = daemon.control.count
    chance = random.Random(scenario.__name__)
    for lasting in False, True:
        sample = chance.sample(range(1, count + 1), SAMPLES[wire])
        for number in daemon.points() if EXHAUSTIVE else sample:
            attempt(number, lasting)
    print(f"{scenario.__name__}: {count} allocations")


def test_a_connection_that_needs_more_room_in_the_loop_may_be_refused(daemon):
    peers = []
    for _ in range(40):
        for number in daemon.points():
            with daemon.failing(number, True, "connect"), contextlib.suppress(ConnectionError):
                peer = daemon.connect()
                peer.ask("free", ids=[])
                peers.append(peer)
                break
    assert [values(peer.call("neg", [1])) for peer in peers] == [[-1]] * 40


def test_the_descriptors_of_grpc_are_loaded_again_after_a_failure(daemon):
    for number in itertools.count(1, 1 if EXHAUSTIVE else 97):
        with daemon.failing(number, False, "the first connection"):
            if answers_http2(daemon):
                break
    assert number > 1
    assert values(daemon.connect(GrpcPeer).call("neg", [1])) == [-1]


def valid_calls(peer, op, rng, **fields):
    """The fields of calls that succeed, with their results."""
    signature = parameters(peer.ask("schema", op=op))
    name = op if "." in op else f"{op}.default"
    for _ in range(200 if EXHAUSTIVE else 10):
        rng.new_call()
        with contextlib.suppress(RpcError):
            kwargs = {key: rng.value(type_) for type_, key, default in signature}
            call = {"op": name, "kwargs": kwargs, **fields}
            peer.ask("seed", seed=1)
            yield call, repr(peer.ask("call", **call))


def test_every_operator_gives_the_same_results_or_runs_out_of_memory(daemon):
    peer = daemon.connect()
    operators = [op for op in peer.ask("ops") if op.startswith("aten::")]
    outcomes = collections.Counter()
    for op in operators if EXHAUSTIVE else random.Random(1).sample(operators, 20):
        for call, wanted in itertools.islice(valid_calls(peer, op, Oddities(op)), CALLS):
            for number in daemon.points():
                peer.ask("seed", seed=1)
                with daemon.failing(number, False, call):
                    try:
                        assert repr(peer.ask("call", **call)) == wanted
                        outcomes["answered"] += 1
                    except RpcError as error:
                        assert error.code == Code.RESOURCE_EXHAUSTED, error
                        outcomes["refused"] += 1
                    except ConnectionError:
                        daemon.relent()
                        peer = daemon.connect()
    print(outcomes)
    assert outcomes["refused"] > outcomes["answered"] > 0
