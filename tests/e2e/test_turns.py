"""Long reports are made one at a time for each user, so that many at once take little memory."""

import contextlib
import signal

import pytest

from harness import Code, Peer
from support import await_stats, refused

REPORTS = ["clients", "ops", "metrics", "programs"]
CROWD = 600


@pytest.fixture
def crowded(start):
    """A daemon whose list of clients takes several slices to make."""
    daemon = start("--allow=watch", tcp=True)
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Peer(daemon.socket)) for _ in range(CROWD)]
        await_stats(crowd[0], connections=CROWD)
        yield daemon


@contextlib.contextmanager
def arriving_together(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_a_users_reports_end_in_the_order_that_they_began(crowded):
    peer = crowded.connect(Peer)
    with arriving_together(crowded):
        sent = [peer.send(report, stream=n) for n, report in enumerate(REPORTS * 8)]
    peer.result(sent[-1])
    assert [reply[1] for reply in peer.replies] == sent[:-1]


def test_neither_another_user_nor_one_that_gave_up_is_kept_waiting(crowded):
    peer, leaver, guest = crowded.connect(Peer), crowded.connect(Peer), crowded.connect_tcp()
    guest.ask("info")
    with arriving_together(crowded):
        for stream in range(150):
            leaver.send("clients", stream=stream)
        hasty = leaver.send("ops", stream=150, timeout_ms=1)
        others = [guest.send("clients") for _ in range(4)]  # the first may come ahead of them
    with refused(Code.DEADLINE_EXCEEDED, "ops"):
        leaver.result(hasty)
    assert max(row["pending"] for row in guest.result(others[-1])) > 100
    leaver.close()
    for report in REPORTS:
        peer.ask(report)
