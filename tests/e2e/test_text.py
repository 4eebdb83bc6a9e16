"""One list of nasty strings through everything that writes others' text. Each output is parsed or
compiled, to show that they stayed text."""

import csv
import io
import json
import keyword
import os
import re
import struct
import subprocess
import sys
import unicodedata
from html.parser import HTMLParser
from pathlib import Path

import pytest

from harness import Code, Daemon, RpcError, build_folder
from harness.daemon import read_event
from harness.grpc_peer import GrpcPeer
from support import ROOT, begin, define

# Those that must be escaped everywhere
ACTIVE = [
    "a\nopd: forged\rb\tc",
    "\x1b[2J\x1b]0;title\x07\x08\x0b\x0c\x7f",
    "\x9b31m\x85\x9d",
    "\u202ecod.exe\u2066\u2069\u200f\u061c\u2028\u2029\ufeff\u200b",
]
# Those that only some format has a use for
SYNTAX = [
    '=1+1,"x";@SUM(1);"-2',
    "</p><script>x</script><!-- &amp; '",
    "*/ #error /* ??/",
    "\"\"\"; raise SystemExit #''' \\",
    "%s%n %0A {0} $(x) é€😀 \\",
]
NASTY = ACTIVE + SYNTAX
ALL = " ".join(reversed(NASTY))
NOT_UTF8 = b"\xff\xc0\x8a\xed\xa0\x80\x9b\xe2\x80"


def lines(output, also=""):
    """The lines of some output, which must be UTF-8 in which nothing else is active."""
    text = output.decode() if isinstance(output, bytes) else output
    kinds = {c: unicodedata.category(c) for c in text if c not in "\n" + also}
    assert not [c for c in kinds if kinds[c] in ("Cc", "Cf", "Zl", "Zp")], text
    return text.removesuffix("\n").split("\n")


def unescaped(text):
    data = re.sub(rb"\\x([0-9a-f]{2})", lambda m: bytes([int(m[1], 16)]), text.encode())
    return data.decode(errors="surrogateescape")


def quoted(text):
    """As a schema may have it, with all that it allows left raw."""
    return '"' + re.sub(r'[\\"\n\r]', lambda m: f"\\{ord(m[0]):03o}", text) + '"'


@pytest.fixture(scope="module")
def daemon():
    """With a host whose operators give back text, fail with it, and have it as a default."""
    with Daemon() as daemon:

        def fail(_):
            raise RpcError(Code.UNKNOWN, ALL)

        host, anywhere = daemon.connect(), "CompositeExplicitAutograd"
        define(host, "t::texts() -> str[]", lambda _: [NASTY], anywhere)
        define(host, f"t::fail(Tensor x, str s={quoted(ALL)}) -> Tensor", fail)
        with host.serving():
            yield daemon


@pytest.fixture
def opctl(daemon, tmp_path):
    def run(*words, status=0):
        command = [build_folder() / "opctl", "--socket", daemon.socket, *words]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, timeout=60)
        assert done.returncode == status, done.stderr
        return done.stderr if status and not done.stdout else done.stdout

    return run


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_has_one_line_for_one_event(build, folder, form):
    path = ALL.replace("/", "").encode() + NOT_UTF8
    command = [build / "opd", "--socket", folder / "s", "--model", b"m=" + path]
    done = subprocess.run([*command, "--log-format", form], capture_output=True, timeout=60)
    _, failed = map(read_event, lines(done.stderr))
    assert ALL.replace("/", "") in unescaped(failed["reason"])

    socket = folder / os.fsdecode(b'a\nb\x1b\xff" level=error')
    with Daemon("--log-format", form, socket=socket) as daemon:
        _, listening, _ = map(read_event, lines(daemon.log()))
    assert unescaped(listening["socket"]) == str(socket) and listening["level"] == "info"


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_clients_name_stays_text_in_the_log(form):
    name = Path("/proc/self/comm")
    before = name.read_bytes().rstrip(b"\n")
    with Daemon("--log-format", form, "--log-level=debug") as daemon:
        for text in [*NASTY, '" level=error \\']:
            chosen = text.encode()[:15].decode(errors="ignore")
            name.write_text(chosen)
            try:
                daemon.connect().ask("info")
            finally:
                name.write_bytes(before)
            assert unescaped(daemon.events("connected")[-1]["process"]) == chosen
        assert all(read_event(line)["level"] != "error" for line in lines(daemon.log()))


@pytest.mark.parametrize("text", ACTIVE + SYNTAX[:-1], ids=range(len(NASTY) - 1))
def test_names_are_refused_in_messages_that_are_safe_to_print(daemon, text):
    peer = daemon.connect()
    for method, fields in [
        (text, {}),
        ("info", {text: 1}),
        ("call", {"op": text}),
        ("call", {"op": "neg", "args": [1], "kwargs": {text: 1}}),
        ("call", {"op": "neg", "args": [1], "include": [text]}),
        ("call", {"op": "gelu", "args": [[1.0]], "kwargs": {"approximate": text}}),
        ("define", {"schema": f"t::{text}() -> ()"}),
        ("define", {"schema": f"t::f.{text}() -> ()"}),
        ("define", {"schema": f"t::f(int {text}) -> ()"}),
        ("create_key", {"name": text, "above": "Python"}),
        ("create_mode", {"name": text}),
        ("name_backend", {"name": text, "key": "PrivateUse1"}),
        ("load", {"name": text, "text": "program() -> ()\n  return\n"}),
        ("load", {"text": f"program() -> ()\n  %{text} = const 1\n  return\n"}),
    ]:
        with pytest.raises(RpcError) as refusal:
            peer.ask(method, **fields)
        lines(refusal.value.message, also="\t")


def test_a_kernels_error_is_safe_to_print_on_either_wire(daemon):
    session = daemon.connect(GrpcPeer)
    for ask in daemon.connect().ask, session.ask, session.unary:  # the last has it in a trailer
        with pytest.raises(RpcError) as failure:
            ask("call", op="t::fail", args=[[1.0]])
        lines(failure.value.message, also="\t")
        assert ALL in unescaped(failure.value.message)


def test_a_long_error_keeps_its_ends_though_escapes_make_it_longer(daemon):
    def fail(_):
        raise RpcError(Code.UNKNOWN, "start" + "\u202e\x1b" * 900 + "end")

    with daemon.connect() as peer, pytest.raises(RpcError) as failure:
        define(peer, "t::long(Tensor x) -> Tensor", fail)
        peer.call("t::long", [1.0])
    (line,) = lines(failure.value.message)
    assert "start\\xe2" in line and line.endswith("\\x1bend") and line.count(" ... ") == 1


def test_results_and_errors_on_a_terminal(opctl):
    (line,) = lines(opctl("call", "t::texts"))
    assert unescaped(line) == f"[{', '.join(NASTY)}]"
    (line,) = lines(opctl("call", "t::texts", "--json"))
    assert json.loads(line) == [NASTY]
    for words, status in [
        (["call", "t::fail", "[1.0]"], 1),
        (["schema", ALL.encode() + NOT_UTF8], 1),
        (["call", "neg", b"@" + ALL.encode() + NOT_UTF8], 1),
    ]:
        first, *rest = lines(opctl(*words, status=status))
        assert first.startswith("opctl: ") and "SystemExit" in first
        assert rest and all(line.startswith("  ") for line in rest)


def test_a_schema_is_one_harmless_line_that_reads_back(daemon, opctl):
    (schema,) = lines(opctl("schema", "t::fail"))
    assert lines(opctl("explain", "t::fail", "[1.0]"))[0] == schema
    with daemon.connect() as peer:
        assert peer.ask("schema", op="t::fail") == schema
        again = schema.replace("t::fail", "t::again").replace("-> Tensor", "-> str")
        define(peer, again, lambda invoke: [invoke.args[1]])
        assert peer.call("t::again", [1.0]) == [ALL]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_reports_of_a_load_test(opctl, tmp_path):
    (tmp_path / "\uff1dmix").write_text("1 t::fail\n1 neg\n")
    words = ["bench", "--mix", "\uff1dmix", "--pipeline", "64", "--duration", "20ms"]
    words += ["--warmup", "0", "--timeout", "60s"]
    table = lines(opctl(*words, "--csv", "c", "--html", "h", status=1))
    assert any(ALL in unescaped(line) for line in table)
    (line,) = lines(opctl(*words, "--json", status=1))
    assert ALL in unescaped(json.loads(line)["workload"][0]["first_error"])

    sheet = (tmp_path / "c").read_bytes()
    assert len(lines(sheet)) == 2
    (row,) = csv.DictReader(io.StringIO(sheet.decode()), strict=True)
    assert ALL in unescaped(row["first_error"].replace(";'", ";"))
    for delimiter in ",;":
        for cells in csv.reader(io.StringIO(sheet.decode()), delimiter=delimiter):
            assert not any(cell.lstrip(' "').startswith(tuple("=+-@\uff1d")) for cell in cells)

    page = Page("\n".join(lines((tmp_path / "h").read_bytes())))
    assert "script" not in page.tags and ALL in unescaped(page.text)


def test_programs_and_their_files(opctl, tmp_path):
    literal = json.dumps(ALL, ensure_ascii=False)
    (tmp_path / "p.txt").write_text(
        f"program(Tensor x, str s={quoted(ALL)}) -> (Tensor, str)\n"
        f"  %t = const {literal}\n  %y = call aten::mm(%x, %x) @ {literal}\n  return %y, %t\n",
        newline="",
    )
    (tmp_path / "p.pb").write_bytes(code := opctl("asm", "p.txt"))
    (tmp_path / "again.txt").write_bytes(text := opctl("disasm", "p.pb"))
    assert len(lines(text)) == 4
    assert opctl("asm", "again.txt") == code

    assert len(lines(opctl("load", "p", "p.pb"))) == 1
    assert len(lines(opctl("programs"))) == 2
    assert unescaped(lines(opctl("run", "p", "[[1.0]]"))[-1]) == ALL
    assert "SystemExit" in "".join(lines(opctl("run", "p", "[1.0]", status=1)))

    # Names are written bare, so no file may bring one that is more than a name.
    for name in b"aten::mm", b"\x01y":
        assert name in code
        (tmp_path / "bad.pb").write_bytes(code.replace(name, name[:-1] + b"\x1b"))
        lines(opctl("disasm", "bad.pb", status=1))

    header = json.dumps({ALL: {"dtype": ALL, "shape": [1], "data_offsets": [0, 4]}}).encode()
    (tmp_path / "m").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    for words in ["disasm", "m"], ["load", "m", "m"]:
        assert "SystemExit" in "".join(lines(opctl(*words, status=1)))


def test_generated_code_compiles_whatever_the_defaults_and_names(daemon, opctl):
    compiler = ["cc", "-I", ROOT / "proto/include", "-xc", "-"]
    macros = subprocess.check_output([*compiler, "-dM", "-E"], input=b"#include <opd/library.h>")
    names = {*re.findall(r"#define ([a-z]\w*)", macros.decode()), *keyword.kwlist}
    names |= {"__debug__", "_Bool", "asm", "typeof", "int", "opd", "cx", "args", "size_t"}
    with daemon.connect() as peer:
        allowed = []
        for name in sorted(names):
            try:
                peer.ask("define", schema=f"t::one_{name}(int {name}) -> ()")
                allowed.append(f"int {name}")
            except RpcError:
                assert keyword.iskeyword(name) or name == "assert"
        ops = ["t::fail"]
        for at in range(0, len(allowed), 15):  # as many as a typed kernel takes
            ops.append(f"t::many{at}")
            peer.ask("define", schema=f"{ops[-1]}({', '.join(allowed[at : at + 15])}) -> ()")
        c = [opctl("gen", "kernel", op) for op in ops] + [opctl("gen", "batch-rule", "t::fail")]
        python = [opctl("gen", "kernel", op, "--lang", "python") for op in ops]

    for source in c:
        lines(source)
        for dialect in "c11", "gnu11":  # one has trigraphs, and the other more keywords
            flags = [f"-std={dialect}", "-Wall", "-Wextra", "-Werror", "-fsyntax-only"]
            subprocess.run([*compiler, *flags], input=source, check=True)
    for source in python:
        assert all(line.startswith("# ") for line in lines(source) if "SystemExit" in line)
        compile(source, "skeleton", "exec")


def test_a_python_traceback_is_safe_to_print(daemon):
    env = os.environ | {
        "OPD_SOCKET": str(daemon.socket),
        "PYTHONPATH": str(ROOT / "client/python/src"),
        "NO_COLOR": "1",
    }
    script = "import opd; c = opd.connect(); print(c.ops.t.fail(c.tensor([1.0])))"
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, timeout=60)
    assert ALL in unescaped("\n".join(lines(done.stderr, also="\t")))


@pytest.mark.parametrize("text", NASTY, ids=range(len(NASTY)))
def test_a_clients_name_and_words_in_clients_top_and_traces(daemon, opctl, text):
    name = text.encode()[:15].decode(errors="ignore")
    comm = Path("/proc/self/comm")
    before = comm.read_bytes().removesuffix(b"\n")
    comm.write_bytes(name.encode())
    try:
        peer = daemon.connect()
        (own,) = [str(row["client"]) for row in peer.ask("clients") if row["self"]]
    finally:
        comm.write_bytes(before)
    define(peer, "t::named(Tensor x) -> ()")
    command = [build_folder() / "opctl", "--socket", daemon.socket, "trace", "--count", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as trace:
        trace.stderr.readline()
        _, invoke = begin(peer, peer, "t::named", [1.0])
        peer.send("call", op=text)  # which waits behind that one
        peer.ask("info", stream=1)
        _, row, *owned = lines(opctl("clients", own))
        invoke.reply([])
        events = json.loads("".join(lines(trace.communicate(timeout=60)[0])))["traceEvents"]
    assert name in unescaped(row) and any(text in unescaped(line) for line in owned)
    assert name in [event.get("args", {}).get("name") for event in events]
    assert json.loads(*lines(opctl("clients", own, "--json")))["process"] == name
    frame = lines(opctl("top", "--count", "1", "--interval", "1ms"))
    assert any(name in unescaped(line) for line in frame)

    opctl("disconnect", own, "--reason", text)
    with pytest.raises(RpcError) as farewell:
        peer.result(0)
    assert text in unescaped("\n".join(lines(farewell.value.message, also="\t")))
    assert text in unescaped(daemon.events("dismissed")[-1]["reason"])
    peer.await_close()
