"""opctl, as people and scripts use it."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

COMMANDS = [
    "call",
    "ops",
    "schema",
    "table",
    "info",
    "stats",
    "metrics",
    "bench",
    "explain",
    "watch",
    "layers",
    "load",
    "run",
    "programs",
    "unload",
]


def launch(command, socket, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    environment = {**os.environ, "OPD_SOCKET": str(socket)}
    return subprocess.run(command, env=environment, encoding="utf-8", timeout=60, **options)


@pytest.fixture
def run(build, daemon):
    return lambda *words, **options: launch([build / "opctl", *words], daemon.socket, **options)


@pytest.fixture
def alone(build, tmp_path):
    """Runs opctl with no daemon."""
    return lambda *words: launch([build / "opctl", *words], tmp_path / "none.sock")


@pytest.fixture
def opctl(run):
    def succeed(*words):
        done = run(*words)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return succeed


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_a_seed_makes_random_numbers_repeat(opctl, alone):
    first, again, other = (opctl("call", "rand", "[4]", "--seed", n) for n in ("7", "7", "-7"))
    assert first == again != other
    assert opctl("call", "rand", "[4]") != opctl("call", "rand", "[4]")
    assert "--seed: expected an integer" in alone("call", "rand", "[4]", "--seed", "x").stderr


def test_values_are_read_as_people_type_them(opctl):
    for words, expected in [
        ("add [1,2] [3,4]", "int64 [2]|[4, 6]"),
        ("add [1,2,] (3,4) alpha=-1", "int64 [2]|[-2, -2]"),
        ("mul [1,2] 2.0", "float32 [2]|[2.0, 4.0]"),
        ("mul [1.,.5,+1e1] -.5", "float32 [3]|[ -0.5, -0.25,  -5.0]"),
        ("mul [1,nan,-Infinity] -inf", "float32 [3]|[-inf,  nan,  inf]"),
        ("clone [True,false]", "bool [2]|[ True, False]"),
        ("sum [[1,2],[3,4]] -1 keepdim=true dtype=null", "int64 [2, 1]|[[3],| [7]]"),
        ("sum [[1,2],[3,4]] dim=0,1 dtype=None", "int64 []|10"),
        ("ones (2,) dtype=torch.int8", "int8 [2]|[1, 1]"),
        ("gelu [0.] approximate=none", "float32 [1]|[0.0]"),
        ("gelu [0.] approximate='tanh'", "float32 [1]|[0.0]"),
        ("clone 010:uint8", "uint8 []|10"),
        ("cat [[1]:int16,[2]:int16]", "int16 [2]|[1, 2]"),
        ("neg [[1,2]]:float16:meta", "float16 [1, 2] on meta"),
        ("neg [1] --include Meta", "int64 [1] on meta"),
        ("-- zeros 0,3", "float32 [0, 3]|[]"),
        ("add_ [1,2] 1", "int64 [2]|[2, 3]"),
        ("add [1.5,2] 1 out=[]", "float32 [2]|[2.5, 3.0]"),
    ]:
        assert opctl("call", *words.split()) == expected.replace("|", "\n") + "\n", words


def test_floats_have_the_fewest_digits_that_read_back_the_same(opctl):
    for literal, expected in [
        ("0.1:float32", "0.1"),
        ("0.1:bfloat16", "0.1"),
        ("1024:bfloat16", "1024.0"),
        ("0.30000000000000004:float64", "0.30000000000000004"),
        ("-0.0:float16", "-0.0"),
        ("3.4028234e38:float32", "3.4028235e+38"),
        ("5e-324:float64", "5e-324"),
    ]:
        assert opctl("call", "clone", literal).splitlines()[1] == expected


def test_a_large_tensor_is_elided_for_people_and_whole_in_json(opctl):
    row = "[1.0, 1.0, 1.0, ..., 1.0, 1.0, 1.0]"
    rows = ",\n ".join([row] * 3 + ["..."] + [row] * 3)
    assert opctl("call", "ones", "40,50") == f"float32 [40, 50]\n[{rows}]\n"
    assert strict_json(opctl("call", "ones", "40,50", "--json"))[0]["data"] == [[1] * 50] * 40
    assert max(map(len, opctl("call", "arange", "0", "1000").splitlines())) <= 100


def test_everyday_calls_that_fit_two_overloads_need_no_name(opctl):
    assert opctl("call", "arange", "1", "3") == "int64 [2]\n[1, 2]\n"
    assert opctl("call", "to", "[1]", "dtype=int8") == "int8 [1]\n[1]\n"
    assert opctl("call", "var", "[0.0,4.0]", "0").splitlines()[1] == "8.0"
    assert opctl("call", "var", "[0.0,4.0]", "0", "unbiased=false").splitlines()[1] == "4.0"


def test_json_is_valid_and_exact(opctl):
    (result,) = strict_json(
        opctl("--json", "call", "clone", "[nan,inf,0.30000000000000004]:float64")
    )
    data = ["nan", "inf", 0.30000000000000004]
    assert result == {"dtype": "float64", "shape": [3], "device": "cpu", "data": data}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "expected a command"),
        (["tabel", "add"], "did you mean 'table'?"),
        (["call"], "expected: opctl call OP"),
        (["info", "more"], "unexpected 'more'"),
        (["info", "--jason"], "unknown option '--jason'"),
        (["info", "--socket"], "--socket needs a value"),
        (["info", "--include=CPU"], "--include is only for 'call'"),
        (["info", "--timeout=1.5"], "expected a time such as"),
        (["call", "neg", "[1 2]"], "neg: argument 1: expected ',' or ']' at '2]'"),
        (["call", "neg", "[1,2"], "argument 1: expected ',' or ']', but the text ends"),
        (["call", "neg", "[1]]"], "argument 1: expected nothing more at ']'"),
        (["call", "neg", ""], "argument 1: expected a number, a list or a word"),
        (["call", "neg", "1,000"], "write '1,000' without commas if it is a number"),
        (["call", "neg", "1x"], "'1x' is not a decimal number"),
        (["call", "neg", "9223372036854775808"], "does not fit in 64 bits"),
        (["call", "neg", "1e999"], "too large a float"),
        (["call", "neg", "[256]:uint8"], "256 does not fit in uint8"),
        (["call", "neg", "[1.5]:int32"], "1.5 does not fit in int32"),
        (["call", "neg", "[1e6]:float16"], "does not fit in float16"),
        (["call", "neg", "[1]:flaot"], "got 'flaot'"),
        (["call", "neg", "[[1],[2,3]]:int8"], "expected a list of length 1"),
        (["call", "neg", "[" * 10000], "nest past the limit"),
        (["call", "gelu", "1", "approximate='a"], "argument 'approximate': the string has no"),
        (["call", "add", "alpha=1", "2"], "argument 2 has no name"),
    ],
)
def test_a_mistake_in_the_command_line_is_explained_and_exits_with_2(alone, words, message):
    done = alone(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_failure_is_explained_and_exits_with_1(run):
    for words, message in [
        ("call mv [[1.,2]] [1.]", "aten::mv: argument 'vec'"),
        ("call ones 1, --exclude Tracer,BackendSelect", "Undefined"),
        ("call neg 1 --include Nonsense", "Nonsense"),
        ("call gleu 1", "did you mean 'gelu'?"),
        ("call torch.matmul", "did you mean 'matmul'?"),
        ("schema add.tensor", "did you mean 'add.Tensor'?"),
        ("table aten::mul.Nothing", "did you mean 'mul."),
        ("schema zzzzzz", "'opctl ops' lists them"),
    ]:
        done = run(*words.split())
        assert (done.returncode, done.stdout) == (1, ""), words
        assert message in done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_daemon(alone, command):
    done = alone(command, "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(f"Usage: opctl {command}")
    assert "--json" in done.stdout
    assert f"\n  {command} " in alone("--help").stdout


def test_with_no_daemon_it_names_the_socket_and_says_how_to_start_one(alone, tmp_path):
    done = alone("info")
    assert done.returncode == 1
    assert str(tmp_path / "none.sock") in done.stderr
    assert "Start one with: opd" in done.stderr
    assert f"opd --socket '{tmp_path}/b'" in alone("info", "--socket", tmp_path / "b").stderr


def test_reports_say_what_the_daemon_says(opctl, peer):
    info = peer.ask("info")
    assert strict_json(opctl("info", "--json")) == info
    assert ["cpu_capability", info["cpu_capability"]] in map(str.split, opctl("info").splitlines())
    assert ["rights", "override,", "watch,", "replace"] in map(
        str.split, opctl("info").splitlines()
    )
    assert ["tcp", "none"] in map(str.split, opctl("info").splitlines())
    assert opctl("--version") == f"opctl {info['version']}\n"
    peer.ask("put", id=1, tensor=[1])
    assert strict_json(opctl("stats", "--json"))["handles"] == 1
    assert opctl("ops").split() == sorted(peer.ask("ops"))
    assert strict_json(opctl("ops", "MUL", "--json")) == [
        name for name in sorted(peer.ask("ops")) if "mul" in name
    ]


def test_a_name_without_an_overload_stands_for_them_all(opctl, peer):
    adds = sorted(name for name in peer.ask("ops") if name.startswith("aten::add."))
    assert opctl("schema", "add").splitlines() == [peer.ask("schema", op=op) for op in adds]
    assert strict_json(opctl("table", "add", "--json")) == {
        op: peer.ask("table", op=op) for op in adds
    }
    assert list(strict_json(opctl("schema", "sum.default", "--json"))) == ["aten::sum"]


def test_the_table_shows_who_serves_each_key(opctl, host):
    number = host.register(op="neg.default", key="PrivateUse1")
    rows = [" ".join(line.split()) for line in opctl("table", "neg.default").splitlines()]
    assert rows[0] == "aten::neg"
    assert rows[-4:] == [
        "PrivateUse2 -",
        f"PrivateUse1 kernel registration {number}",
        "CPU kernel built in",
        "Undefined -",
    ]


def test_text_from_other_clients_cannot_drive_the_terminal(run, host):
    text = "é\x1b[2J\x9b1m\r\u202e"

    def echo(invoke):
        if invoke.args[0]:
            invoke.fail(text)
        return [text]

    host.ask("define", schema="t::echo(bool fail) -> str")
    host.register(echo, op="t::echo", key="CompositeExplicitAutograd")
    shown = r"é\x1b[2J\xc2\x9b1m\x0d\xe2\x80\xae" + "\n"
    with host.serving():
        assert run("call", "t::echo", "false").stdout == shown
        assert run("call", "t::echo", "true").stderr.endswith(shown)
        as_json = run("call", "t::echo", "false", "--json").stdout
    assert as_json.isascii()
    assert strict_json(as_json) == [text]


def test_a_timeout_ends_a_call_that_a_kernel_or_the_daemon_never_answers(run, daemon, host):
    host.register(op="neg", key="PrivateUse1")
    done = run("call", "neg", "1:privateuse1", "--timeout", "0.02s")
    assert done.returncode == 1
    assert "timeout" in done.stderr
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        assert "did not answer" in run("info", "--timeout", "1").stderr
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def test_output_that_cannot_be_written_is_a_failure(run):
    with Path("/dev/full").open("w") as full:
        attempts = [run("ops", stdout=full), run("ops", preexec_fn=lambda: os.close(1))]
    for done in attempts:
        assert done.returncode == 1
        assert "cannot write the output" in done.stderr
