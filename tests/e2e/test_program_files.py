"""The files of programs and models: opctl asm and disasm, and what the safetensors library writes.

tests/fixtures/version1.safetensors was made from version1.txt when the format was new. Never make
it again: it stands for the files that users have."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from harness import Code, tensor
from harness.tensors import DTYPES
from support import ROOT, refused, values

MODEL = ROOT / "tests/fixtures/version1.safetensors"
TEXT = MODEL.with_suffix(".txt")
PAGE = ROOT / "docs/programs.md"


@pytest.fixture
def opctl(build, tmp_path, monkeypatch):
    """Runs in an empty folder, with no daemon."""
    monkeypatch.setenv("OPD_SOCKET", str(tmp_path / "none"))
    program = build.resolve() / "opctl"
    return lambda *words, **options: subprocess.run(
        [program, *words], cwd=tmp_path, capture_output=True, timeout=60, **options
    )


def as_tensor(file):
    return tensor(np.frombuffer(file, np.uint8))


def model_of(program):
    return safetensors.numpy.save({"opd.program": np.frombuffer(program, np.uint8)})


def test_a_file_of_version_1_still_says_the_same(opctl):
    assert opctl("disasm", MODEL).stdout == TEXT.read_bytes()


def test_a_file_of_version_1_still_runs(peer):
    name = peer.ask("load", weights=as_tensor(MODEL.read_bytes()))["op"].removeprefix("program::")
    schema = "old::f(Tensor(a!) x, int n=7) -> (Tensor, Scalar[], int[], str)"
    peer.ask("define", schema=schema)
    peer.register(lambda _: [tensor([[100, 200]]), [], [], ""], op="old::f", key="CPU")
    peer.ask("register", op="old::f", key="CPU", kind="program", program=name, override=True)
    peer.ask("put", id=1, tensor=tensor(np.zeros((3, 2), np.float32)))
    z, numbers, sizes, dtype = peer.call("old::f", {"id": 1})
    assert values([z]) == [[107, 214]]
    wanted = [9, 5, -3.5, -4, 2, 1.75, 49, 2, 7, 4.0, 7.0, -4, 3, -2, 3]
    wanted += [True, False, False, True, True, False, False, True, True, 10]
    assert repr(numbers) == repr(wanted)
    assert (sizes, dtype) == ([2, 2, 3, 2, 0], "float32")


def test_the_fixtures_use_every_opcode():
    rows = re.findall(r'X\(\w+, +\d+, +"(\w+)"', (ROOT / "proto/program/code.h").read_text())
    texts = "".join(path.read_text() for path in MODEL.parent.glob("version*.txt"))
    assert set(rows) == set(re.findall(r"^  (?:%[^=\n]* = )?(\w+)", texts, re.MULTILINE))


def test_weights_of_every_dtype_and_odd_shapes_load_bit_for_bit(peer):
    random = np.random.default_rng(1)
    weights = {
        f"{name} é{shape}": np.asarray(random.uniform(0, 100, shape)).astype(
            ml_dtypes.bfloat16 if name == "bfloat16" else name
        )
        for name in DTYPES
        for shape in [(), (0, 2), (3, 1, 5)]
    }
    lines = [f'%w{i} = weight "{name}"' for i, name in enumerate(weights)]
    listed = ", ".join(f"%w{i}" for i in range(len(weights)))
    text = "\n".join(["program() -> Tensor[]", *lines, f"return [{listed}]"])
    file = safetensors.numpy.save(weights, metadata={"format": "pt", "note": '"[{\0'})
    (results,) = peer.call(peer.ask("load", text=text, weights=as_tensor(file))["op"])
    assert [(r["dtype"], r["shape"], r["data"]) for r in results] == [
        (w.dtype.name, list(w.shape), w.tobytes()) for w in weights.values()
    ]


def test_the_daemon_refuses_a_file_by_name(peer):
    unsigned = safetensors.numpy.save({"w": np.zeros(2, np.uint32)})
    with refused(Code.UNIMPLEMENTED, "tensor 'w'", "U32"):
        peer.ask("load", weights=as_tensor(unsigned))
    with refused(Code.INVALID_ARGUMENT, "cut short"):
        peer.ask("load", weights=as_tensor(MODEL.read_bytes()[:-1]))
    with refused(Code.FAILED_PRECONDITION, "format version 2"):
        peer.ask("load", weights=as_tensor(model_of(b"\x08\x02\x48\x01")))


def test_opctl_and_the_daemon_make_the_same_bytes(opctl, peer, tmp_path):
    text = re.search(r"^program\(.*?return %y\n", PAGE.read_text(), re.DOTALL | re.MULTILINE)[0]
    (tmp_path / "p.txt").write_text(text)
    assert opctl("asm", "p.txt", "-o", "p.pb").returncode == 0
    program = (tmp_path / "p.pb").read_bytes()
    assert program == peer.ask("assemble", text=text)
    assert program == opctl("asm", "-", input=text.encode()).stdout
    assert opctl("disasm", "p.pb").stdout.decode() == text
    assert opctl("disasm", "-", input=model_of(program)).stdout.decode() == text
    op = peer.ask("load", program=program)["op"]
    assert values(peer.call(op, tensor([2, 4]))) == [[1, 2]]


def test_protobuf_reads_the_bytes(opctl):
    program = opctl("asm", "-", input=b"program(int n) -> int[]\nreturn [%n, 0]").stdout
    command = ["protoc", "-I.", "--decode=opd.v1.Program", "program.proto"]
    fields = subprocess.check_output(command, input=program, cwd=ROOT / "proto").decode()
    assert " ".join(fields.split()) == (
        'version: 1 signature: "(int n) -> int[]" registers: "n" instructions { opcode: 3 '
        'operands { list { items { register: 0 } items { int: 0 } } } source: "line 2" }'
    )


@pytest.mark.parametrize(
    ("command", "content", "cause"),
    [
        ("asm", b"program() -> ()\nretrun", "in: line 2: unknown instruction 'retrun'"),
        ("asm", "program() -> ()\nreturn".encode("utf-16"), "UTF-16"),
        ("asm", model_of(b""), "see disasm"),
        ("disasm", b"", "it is empty"),
        ("disasm", b"program() -> ()\nreturn", "it is text"),
        ("disasm", safetensors.numpy.save({}), "no U8 tensor is named 'opd.program'"),
        ("disasm", b"PK\3\4\x14\0\0\0\0\0\0", "zip archive"),
        ("disasm", b"\x08\x02", "format version 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_opctl_says_what_is_wrong_with_a_file(opctl, tmp_path, command, content, cause):
    (tmp_path / "in").write_bytes(content)
    done = opctl(command, "in")
    assert (done.returncode, done.stdout) == (1, b"")
    assert cause in done.stderr.decode()


def test_asm_spoils_neither_its_input_nor_an_earlier_output(opctl, tmp_path):
    files = {"good": "program() -> ()\nreturn", "bad": "program("}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert opctl("asm", "bad", "-o", "good").returncode == 1
    assert opctl("asm", "good", "-o", "./good").returncode == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
