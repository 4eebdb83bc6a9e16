"""C, Python, Node.js and Go call each other's kernels, each through its own package."""

import contextlib
import itertools
import subprocess

import pytest

from harness import Code, Daemon
from harness.agents import DIGITS, LANGUAGES, agent_command
from harness.peer import PATIENCE
from support import await_stats, begin, define, refused

SMALL = 3
LARGE = 1_200_001  # 4.8 MB: past gRPC's default limit, and this daemon's

each_language = pytest.mark.parametrize("language", LANGUAGES)


@contextlib.contextmanager
def agent(daemon, language, *words):
    command = agent_command(language, daemon.socket, *words)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(process):
    """What an agent prints, which must then exit of its own accord and without a fault."""
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, output
    return output.strip()


def call(daemon, language, *words):
    with agent(daemon, language, "call", *words) as caller:
        return outcome(caller)


@contextlib.contextmanager
def hosting(daemon, language):
    with agent(daemon, language, "host") as host:
        assert host.stdout.readline() == "ready\n"
        yield host


def assert_error(output, code, text=""):
    assert output.startswith(f"error {code:d} ") and text in output, output


@pytest.fixture(scope="module")
def all_four():
    """A daemon with a host in each language, none of which may keep anything after a call."""
    with Daemon("--max-message", "4M") as daemon, contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(hosting(daemon, language)) for language in LANGUAGES]
        yield daemon
        await_stats(daemon.connect(), frames=0)
        for host in hosts:
            outcome(host)
        await_stats(daemon.connect(), handles=0, tensor_bytes=0, registrations=0)


@pytest.mark.parametrize("count", [SMALL, LARGE])
@pytest.mark.parametrize(("caller", "host"), list(itertools.product(LANGUAGES, repeat=2)))
def test_each_language_calls_a_kernel_in_each(all_four, caller, host, count):
    assert call(all_four, caller, f"{host}::twice", count) == f"ok 2 {2 * count}"


@each_language
def test_errors_have_the_same_codes_in_each_language(all_four, language):
    for host in LANGUAGES:
        assert_error(call(all_four, language, f"{host}::fail", SMALL), Code.UNKNOWN, "boom")
    assert_error(call(all_four, language, "no::such", SMALL), Code.NOT_FOUND, "no::such")
    assert_error(call(all_four, language, "c::relay", SMALL), Code.INVALID_ARGUMENT, "path")


def test_an_error_keeps_its_code_on_the_way_back_through_every_language(all_four):
    output = call(all_four, "c", "go::relay", SMALL, "node python c cobol")
    assert_error(output, Code.NOT_FOUND, "cobol::relay")


@pytest.mark.parametrize(
    "route",
    [
        "c python node go",
        "python go c node",
        "go c python node go",
        "node go node python c node",
        "python python c go node python",
        "c c node go python c",
    ],
)
def test_one_call_passes_through_kernels_in_several_languages(all_four, route):
    """A route is the caller and then the hosts, each of which appends its digit."""
    caller, *hosts = route.split()
    digits = "".join(str(DIGITS[host]) for host in hosts)
    output = call(all_four, caller, f"{hosts[0]}::relay", SMALL, " ".join(hosts[1:]))
    assert output == f"ok 1{digits} {SMALL}{digits}"


def test_a_large_tensor_passes_through_all_four(all_four):
    status, first, last = call(all_four, "c", "c::relay", LARGE, "python node go").split()
    assert (status, first) == ("ok", "11234")
    assert int(last) == pytest.approx(LARGE * 10_000 + 1234, rel=3e-7)


@each_language
def test_a_host_killed_during_a_call_fails_that_call(daemon, peer, host, language):
    define(host, "stuck::relay(Tensor x, str path) -> Tensor")
    with hosting(daemon, language) as victim:
        request, _ = begin(peer, host, f"{language}::relay", [1.0], "stuck")
        victim.kill()
        with refused(Code.UNAVAILABLE):
            peer.result(request)


@each_language
def test_a_caller_gets_an_ordinary_error_when_the_host_goes(daemon, host, language):
    define(host, "stuck::f(Tensor x) -> Tensor")
    with agent(daemon, language, "call", "stuck::f", SMALL) as caller:
        host.next_invoke()
        host.close()
        assert_error(outcome(caller), Code.UNAVAILABLE)


@each_language
def test_a_caller_and_a_busy_host_outlive_a_killed_daemon(daemon, host, language):
    define(host, "stuck::relay(Tensor x, str path) -> Tensor")
    words = ["call", f"{language}::relay", SMALL, "stuck"]
    with hosting(daemon, language) as relay, agent(daemon, language, *words) as caller:
        host.next_invoke()
        daemon.kill()
        assert_error(outcome(caller), Code.UNAVAILABLE)
        outcome(relay)
