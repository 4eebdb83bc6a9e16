"""opctl health."""

import json
import signal
import subprocess

from support import begin, define


def probe(build, socket, *words):
    command = [build / "opctl", "--socket", socket, "health", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def check_fails(done, cause):
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and not done.stdout and cause in line


def test_a_daemon_is_healthy_only_while_it_answers(build, daemon):
    done = probe(build, daemon.socket, "--timeout", "30s")
    assert (done.returncode, done.stdout, done.stderr) == (0, "serving\n", "")
    done = probe(build, daemon.socket, "--timeout", "30s", "--json")
    assert json.loads(done.stdout) == {"status": "serving"}
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        check_fails(probe(build, daemon.socket, "--timeout", "50"), "did not answer")
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_an_absent_daemon(build, folder):
    command = [build / "opctl", "health"]
    env = {"OPD_SOCKET": str(folder / "none")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    check_fails(done, str(folder / "none"))


def test_a_daemon_that_is_finishing_its_work(build, daemon, peer, host):
    define(host, "t::f(Tensor x) -> ()")
    begin(peer, host, "t::f", [1.0])
    daemon.process.terminate()
    while probe(build, daemon.socket).returncode == 0:
        pass
    assert daemon.process.poll() is None
    check_fails(probe(build, daemon.socket), "opctl: ")
    daemon.disconnect()
    assert daemon.process.wait(60) == 0
