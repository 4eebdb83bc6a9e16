"""opctl top, on a pipe and on a pseudo-terminal."""

import contextlib
import os
import re
import select
import signal
import subprocess
import termios

import pytest

from harness import Code
from support import refused

HOME, RESTORED = b"\x1b[H", b"\x1b[?7h\x1b[?25h\x1b[?1049l"


def test_plain_frames_have_the_rates_since_the_last(build, daemon, peer):
    command = [build / "opctl", "--socket", daemon.socket, "top", "--interval", "10ms"]
    peer.call("abs", [1.0])
    text = subprocess.check_output([*command, "--count", "2"], text=True, timeout=60)
    assert text.count("OPERATOR") == 2 and "\x1b" not in text
    assert re.search(r"^aten::abs +CPU +0 +0 +0 +- +- +- +0%$", text, re.MULTILINE)

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as top:
        top.stdout.readline()
        with refused(Code.INVALID_ARGUMENT):
            peer.call("mm", [1.0], [1.0])
        row = next(line for line in top.stdout if line.startswith("aten::mm")).split()
        client = next(line for line in top.stdout if f" {os.getpid()} " in line)
        top.terminate()
    assert row[2] == row[3] != "0" and re.fullmatch(r"[\d.]+[num]?s", row[5]) and row[6][0] == "<"
    assert client.split()[0].isdigit()
    done = subprocess.run([*command, "--interval", "0"], capture_output=True, timeout=60)
    assert done.returncode == 2 and b"--interval" in done.stderr


class Terminal:
    def __init__(self, stack, command):
        self.ours, self.theirs = os.openpty()
        stack.callback(os.close, self.ours)
        stack.callback(os.close, self.theirs)
        termios.tcsetwinsize(self.theirs, (12, 90))
        self.settings = termios.tcgetattr(self.theirs)
        ends = dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs)
        self.process = stack.enter_context(subprocess.Popen(command, process_group=0, **ends))
        stack.callback(self.process.kill)
        self.output = b""

    def until(self, pattern):
        while not (found := re.search(pattern, self.output, re.DOTALL)):
            assert select.select([self.ours], [], [], 60)[0], self.output
            self.output += os.read(self.ours, 1 << 16)
        self.output = self.output[found.end() :]
        return found[0]

    def frame(self, rows):
        """The next frame that fills so many rows."""
        while True:
            text = self.until(re.escape(HOME) + rb"([^\n]*\n){%d}.*?\x1b\[m" % (rows - 1))
            if text.count(HOME) == 1:
                return re.sub(r"\x1b\[\d*[Hm]", "", text.decode()).split("\r\n")

    def is_restored(self):
        self.until(re.escape(RESTORED))
        return termios.tcgetattr(self.theirs) == self.settings


@pytest.fixture
def terminal(build, daemon):
    for _ in range(20):
        daemon.connect().ask("info")
    with contextlib.ExitStack() as stack:
        words = ["--socket", daemon.socket, "top", "--interval", "20ms"]
        yield Terminal(stack, [build / "opctl", *words])


def test_it_follows_the_size_and_gives_way_when_suspended(terminal):
    assert {len(line) for line in terminal.frame(12)} == {90}
    assert termios.tcgetattr(terminal.theirs) != terminal.settings
    termios.tcsetwinsize(terminal.theirs, (15, 31))
    terminal.process.send_signal(signal.SIGWINCH)
    assert {len(line) for line in terminal.frame(15)} == {31}

    terminal.process.send_signal(signal.SIGTSTP)
    os.waitpid(terminal.process.pid, os.WUNTRACED)
    assert terminal.is_restored()
    terminal.process.send_signal(signal.SIGCONT)
    terminal.frame(15)
    os.write(terminal.ours, b"xq")
    terminal.until(b"(?=" + re.escape(RESTORED) + b")")
    assert terminal.process.wait(60) == 0 and terminal.is_restored()


@pytest.mark.parametrize("by", [signal.SIGINT, signal.SIGTERM, None], ids=str)
def test_any_end_restores_the_terminal(daemon, terminal, by):
    terminal.frame(12)
    if by:
        terminal.process.send_signal(by)
    else:
        daemon.stop()
    terminal.until(b"(?=" + re.escape(RESTORED) + b")")
    assert terminal.process.wait(60) == (-by if by else 1) and terminal.is_restored()
    if not by:
        terminal.until(b"opctl: ")
