"""opctl among keys, backends and modes: call, explain, watch, layers, table and stats."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Code, tensor
from support import GO_ON, refused

ME = f"{Path('/proc/self/comm').read_text().strip()} (pid {os.getpid()}, client "


@pytest.fixture
def launch(build, daemon):
    with contextlib.ExitStack() as stack:

        def launch_one(*words):
            command = [build / "opctl", "--socket", daemon.socket, *words]
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield launch_one


@pytest.fixture
def opctl(launch):
    def succeed(*words):
        process = launch(*words)
        output, errors = process.communicate(timeout=60)
        assert (process.returncode, errors) == (0, "")
        return output

    return succeed


def squeezed(text):
    return " ".join(text.split())


def test_call_and_explain_take_own_keys_and_modes(opctl, host):
    ran = []
    host.ask("create_key", name="log", above="Python")
    host.ask("create_mode", name="count")
    log = host.register(lambda invoke: ran.append(invoke.key) or GO_ON, key="log")
    count = host.register(
        lambda invoke: ran.append(invoke.key) or GO_ON, key="Python", mode="count"
    )
    words = ["neg", "[1]", "--include", "log", "--mode", "count"]
    told = squeezed(opctl("explain", *words))
    assert "Left after masking log, Python, CPU Masked AutocastCPU excluded" in told
    assert f"on log fallback, registration {log} of {ME}" in told
    assert f"Python handler of the mode count, registration {count} of {ME}" in told
    assert told.endswith("CPU kernel, built in")
    assert json.loads(opctl("explain", *words, "--json")) == host.ask(
        "explain", op="neg", args=[[1]], include=["log"], modes=["count"]
    )
    with host.serving():
        assert "[-1]" in opctl("call", *words)
    assert ran == ["log", "Python"]
    assert f"log kernel registration {log} Python" in squeezed(opctl("table", "neg.default"))
    assert f"log key {ME}" in squeezed(opctl("layers"))
    assert f"Python key built in count mode {ME}" in squeezed(opctl("layers"))


def test_a_backend_goes_by_its_name_and_its_fallbacks_are_counted(opctl, host):
    host.ask("name_backend", name="npu", key="PrivateUse2")
    assert "PrivateUse2 no kernel" in squeezed(opctl("explain", "neg", "[1]:npu"))
    host.register(key="npu", kind="cpu")
    assert "[-1]" in opctl("call", "neg", "[1]:int8:npu")
    assert squeezed(opctl("stats")).endswith(
        "keys 1 modes 0 levels 0 fallbacks aten::neg 1 on the CPU for PrivateUse2"
    )


def test_watch_prints_calls_until_it_is_stopped(launch, peer):
    process = launch("watch", "--op", "add")
    assert "TOOK" in process.stdout.readline()
    peer.call("neg", [1])
    peer.call("add", tensor([[1, 2]]), tensor([1], "int8"))
    line = squeezed(process.stdout.readline())
    assert f" {os.getpid()} " in line
    assert line.endswith(" 0 aten::add.Tensor(float32[1, 2], int8[1]) CPU OK")
    process.send_signal(signal.SIGINT)
    assert (process.stdout.read(), process.wait(60)) == ("", 0)


def test_watch_prints_a_line_of_json_for_each_call_and_each_loss(launch, peer):
    process = launch("watch", "--json", "--depth", "0")
    assert process.stderr.readline() == "watching\n"
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    peer.send_together(*[[2, "call", [{"op": "neg", "args": [1]}]]] * 18000)
    with refused(Code.INVALID_ARGUMENT):
        peer.call("mm", [1], [1])
    process.send_signal(signal.SIGCONT)
    seen = 0
    while (call := json.loads(process.stdout.readline())).get("op") != "aten::mm":
        seen += call.get("lost", 1)
    assert seen == 18000
    assert (call["op"], call["status"]) == ("aten::mm", "INVALID_ARGUMENT")
    assert call["tensors"][0] == {"dtype": "int64", "shape": [1], "device": "cpu"}


def test_the_name_of_a_process_stays_text(launch, daemon):
    process = launch("watch", "--count", "1")
    process.stdout.readline()
    script = (
        "import msgpack, socket, sys\n"
        "open('/proc/self/comm', 'wb').write(b'a\\x1b[2J\\nb\\xff')\n"
        "s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1])\n"
        "s.send(msgpack.packb([0, 1, 'call', [{'op': 'neg', 'args': [1]}]])); s.recv(99)"
    )
    subprocess.run([sys.executable, "-c", script, daemon.socket], check=True)
    (line,) = process.stdout
    assert r" a\x1b[2J\x0ab " in line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["watch", "--slower", "5"], "--slower: expected a time with its unit"),
        (["watch", "--pid", "me"], "--pid: expected a whole number"),
        (["info", "--op", "add"], "--op is only for 'bench' and 'watch'"),
        (["call", "neg", "1", "--autocast", "int8"], "'bfloat16' or 'float16'"),
        (["explain", "neg", "1", "--mode", "m"], "unknown mode 'm'"),
        (["explain", "sofmax"], "did you mean 'softmax'"),
    ],
)
def test_mistakes_are_named(launch, words, message):
    assert message in launch(*words).communicate(timeout=60)[1]
