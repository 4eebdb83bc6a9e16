"""What a small call costs the daemon, and the settings of polling."""

import subprocess
import sys

import pytest

from harness import Code, tensor
from harness.agents import agent_command
from support import values


def test_small_calls_take_the_daemon_no_trip_to_malloc(start, build, folder):
    counter, count = build / "libmalloc_counter.so", folder / "count"
    if "OPD_SANITIZE:STRING=\n" not in (build / "CMakeCache.txt").read_text():
        pytest.skip("a sanitizer has its own allocator")
    count.write_bytes(bytes(8))
    peer = start(env={"LD_PRELOAD": str(counter), "OPD_MALLOC_COUNT": str(count)}).connect()
    x = tensor([0, 1, 2, 3], "float32")

    def trips_after(rounds):
        for _ in range(rounds):
            assert values(peer.call("add.Tensor", x, x)) == [0, 2, 4, 6]
            peer.call("add.Tensor", x, x, keep=[1])
            assert values(peer.call("mul", {"id": 1}, 2)) == [0, 4, 8, 12]
            peer.ask("free", ids=[1])
        return int.from_bytes(count.read_bytes(), sys.byteorder)

    warm = trips_after(10)
    assert warm > 0
    # A pause of the machine may make the daemon give its caches back, and fill them again.
    assert trips_after(500) - warm < 50


def negate_from_c(daemon, poll_us):
    command = agent_command("c", daemon.socket, "call", "aten::neg", 4)
    return subprocess.check_output(["env", f"OPD_POLL_US={poll_us}", *command], text=True)


@pytest.mark.parametrize("poll_us", [0, 1, 1000000])
def test_calls_are_answered_with_any_bound_on_polling(start, poll_us):
    assert negate_from_c(start("--poll-us", poll_us), poll_us) == "ok -1 -4\n"


@pytest.mark.parametrize("poll_us", ["-1", "off", "5us", "1000001", "9" * 30])
def test_libopd_refuses_a_bound_on_polling_that_it_cannot_read(daemon, poll_us):
    printed = negate_from_c(daemon, poll_us)
    assert printed.startswith(f"error {Code.INVALID_ARGUMENT.value} OPD_POLL_US: expected")
    assert f"'{poll_us}'" in printed
