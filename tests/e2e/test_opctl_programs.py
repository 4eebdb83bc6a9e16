"""Publishing and running programs from opctl, and so libopd's way of sending files."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest

from support import ROOT

MODEL = ROOT / "tests/fixtures/linear.safetensors"  # takes [a, b, c] to [a, b + c]
GIVES_WEIGHT = 'program() -> Tensor\n %w = weight "w"\n return %w\n'


@pytest.fixture
def run(build, daemon, tmp_path):
    def run_one(*words, program="opctl", **options):
        environment = {**os.environ, "OPD_SOCKET": str(daemon.socket)}
        options |= {"capture_output": True, "text": True, "timeout": 60, "cwd": tmp_path}
        return subprocess.run([build / program, *words], env=environment, **options)

    return run_one


@pytest.fixture
def opctl(run):
    def succeed(*words, **options):
        done = run(*words, **options)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return succeed


def test_a_model_is_loaded_listed_run_load_tested_and_unloaded(opctl, run, tmp_path):
    assert opctl("load", "m", MODEL) == "program::m(Tensor x) -> Tensor\n"
    assert opctl("programs").splitlines() == [
        "name                published  instructions  weight bytes  signature",
        "m                   yes                   3            24  (Tensor x) -> Tensor",
    ]
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    opctl("run", "m", "x=@x.npy", "--out", "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [1, 5]
    for transport in ("socket", "grpc"):
        brief = "--duration", "20ms", "--warmup", "0", "--transport", transport
        report = opctl("bench", "--op", "program::m", "x=@x.npy", *brief)
        assert "program::m(float32[3])" in report
    opctl("unload", "program::m")
    assert json.loads(opctl("programs", "--json")) == []
    assert run("run", "m", "[1.0]").returncode == run("unload", "m").returncode == 1


@pytest.mark.parametrize(
    "flags", [["--max-message", "64K", "--max-segment-memory", "1K"], []], ids=["socket", "segment"]
)
def test_weights_go_in_ranges(flags, start, opctl, tmp_path):
    w = np.arange(1_500_001, dtype=np.float32)
    header = json.dumps({"w": {"dtype": "F32", "shape": w.shape, "data_offsets": [0, w.nbytes]}})
    (tmp_path / "w").write_bytes(struct.pack("<Q", len(header)) + header.encode() + w.tobytes())
    socket = "--socket", start(*flags).socket
    opctl("load", "m", "-", "--weights", "w", *socket, input=GIVES_WEIGHT)
    opctl("run", "m", "--out", "w.npy", *socket)
    assert np.array_equal(np.load(tmp_path / "w.npy"), w)
    opctl("unload", "m", *socket)


def test_only_a_sound_file_and_the_option_replace_a_program(opctl, run, tmp_path):
    opctl("asm", "-", "--out", "one.pb", input="program() -> int\n return 1\n")
    opctl("load", "m", "one.pb")
    (tmp_path / "cut").write_bytes(MODEL.read_bytes()[:-1])
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    assert run("load", "m", MODEL).returncode == 1
    for words, message in [
        (["cut"], "cut: "),
        (["empty"], "empty: it is empty"),
        (["missing"], "missing: No such file"),
        (["one.pb", "--weights", "pipe"], "pipe: it is not a regular file"),
        ([MODEL, "--weights", MODEL], "--weights goes with a program"),
    ]:
        assert run("load", "m", *words, "--replace").stderr.startswith(f"opctl: {message}")
    assert opctl("run", "m") == "1\n"
    opctl("load", "m", MODEL, "--replace")
    assert opctl("run", "m", "[1.0,2,3]") == opctl("call", "clone", "[1.0,5]")
    opctl("unload", "m")


def test_the_embedding_example_passes_its_ids_with_a_mask(opctl):
    text = """program(Tensor ids, Tensor mask) -> Tensor
      %sum = call aten::add.Tensor(%ids, %mask)
      %half = call aten::mul.Scalar(%sum, 0.5)
      return %half"""
    opctl("load", "minilm", "-", input=text)
    assert opctl("101", "8", program="examples/embed") == "51 4.5\n"
    opctl("unload", "minilm")
