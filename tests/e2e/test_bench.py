"""opctl bench. Where a test needs slow calls or a stall, it makes them, so none needs speed."""

import csv
import io
import itertools
import json
import os
import pty
import signal
import subprocess
import time
from html.parser import HTMLParser

import pytest

from harness import RpcError
from support import blocks, define

each_transport = pytest.mark.parametrize("transport", ["socket", "ring", "grpc"])
BRIEF = "--duration 50ms --warmup 0 --timeout 60s"


@pytest.fixture
def launch(build, daemon, tmp_path):
    def begin(words, stderr=subprocess.PIPE):
        command = [build / "opctl", "bench", "--socket", daemon.socket]
        command += [*BRIEF.split(), *words.split()]
        return subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr, encoding="utf-8"
        )

    return begin


def finish(process, status=0):
    out, err = process.communicate(timeout=60)
    assert process.returncode == status, err
    assert status or not err
    return out, err


@pytest.fixture
def bench(launch):
    return lambda words, status=0: json.loads(finish(launch(f"{words} --json"), status)[0])


def echo(invoke):
    return [{"id": invoke.args[0]["id"]}]


def slow_echo(invoke):
    time.sleep(0.02)
    return echo(invoke)


def begin_hosted(launch, host, words, answered=0):
    """Starts a run, answers its trial call and `answered` more, and gives the next invoke too."""
    define(host, "t::f(Tensor x) -> Tensor")
    process = launch(f"--op t::f --json {words}")
    for _ in range(1 + answered):
        invoke = host.next_invoke()
        invoke.reply(echo(invoke))
    return process, host.next_invoke()


@each_transport
def test_json_has_the_figures_and_the_settings(bench, peer, transport):
    report = bench(f"--op add --shape 4 --transport {transport} --clients 3 --pipeline 200")
    info = peer.ask("info")
    assert (report["version"], report["capability"]) == (info["version"], info["cpu_capability"])
    assert report["calls_per_s"] > 0
    assert (report["errors"], report["timeouts"]) == (0, 0)
    latencies = [report["latency_us"][key] for key in ["p50", "p90", "p99", "p99.9", "max"]]
    assert latencies[0] > 0 and latencies == sorted(latencies)
    wanted = {"transport": transport, "clients": 3, "pipeline": 200, "rate": None, "shapes": [[4]]}
    assert wanted.items() <= report["settings"].items()


@each_transport
def test_every_built_in_operator_runs_with_no_help(bench, peer, tmp_path, transport):
    aten = [name for name in peer.ask("ops") if name.startswith("aten::")]
    names = [name if "." in name else f"{name}.default" for name in aten]
    (tmp_path / "mix").write_text("".join(f"1 {name}\n" for name in names))
    report = bench(f"--mix mix --transport {transport}")
    assert (len(report["workload"]), report["errors"]) == (len(names), 0)


@each_transport
def test_calls_larger_than_the_socket_holds_are_pipelined(bench, transport):
    assert bench(f"--op add --shape 400000 --pipeline 4 --transport {transport}")["calls"] > 0


def test_inputs_follow_the_schema_and_the_options(bench):
    for words, call in [
        ("mm --shape 2x3", "mm(float32[2, 3], float32[3, 2])"),
        ("mm --shape 2x3,3x5 --dtype float64", "mm(float64[2, 3], float64[3, 5])"),
        (
            "linear --shape 2,3 --shape 5,3 --shape 5",
            "linear(float32[2, 3], float32[5, 3], float32[5])",
        ),
        ("sum --shape NxN --size 3 dim=0,", "sum.dim_IntList(float32[3, 3], dim=[0])"),
        ("add other=[1]:int8", "add.Tensor(float32[4], int8[1])"),
    ]:
        assert bench(f"--op {words}")["workload"][0]["call"] == f"aten::{call}"


def test_inputs_fit_operators_whose_tensors_differ(bench, host):
    pool = "Tensor self, int[2] kernel_size"
    conv = "Tensor input, Tensor weight, Tensor? bias=None"
    norm = "Tensor input, Tensor? running_mean"
    for name, arguments, words, made in [
        ("conv2d", conv, "", "float32[4, 4, 4], float32[4, 4, 3, 3]"),
        ("conv2d", conv, "--shape 2x5x8x8", "float32[2, 5, 8, 8], float32[5, 5, 3, 3]"),
        ("batch_norm", norm, "--shape 2x5x8", "float32[2, 5, 8], float32[5]"),
        ("max_pool2d", pool, "--shape 6", "float32[6, 6, 6], kernel_size=[2, 2]"),
        (
            "index",
            "Tensor self, Tensor?[] indices",
            "--shape 3x2",
            "float32[3, 2], indices=[int64[3]]",
        ),
        (
            "mm",
            "Tensor self, Tensor mat2",
            "--shape 1x3 self=[[1]]:int8",
            "int8[1, 1], float32[1, 3]",
        ),
    ]:
        define(host, f"t::{name}({arguments}) -> ()", lambda _: [], override=True)
        with host.serving():
            assert bench(f"--op t::{name} {words}")["workload"][0]["call"] == f"t::{name}({made})"


def test_indices_reach_every_place_and_no_other(launch, host):
    for name, arguments, words, places in [
        ("embedding", "Tensor weight, Tensor indices", "--shape 7x3,14 --dtype float16", 7),
        ("index_select", "Tensor self, int dim, Tensor index", "--shape 7x3", 3),
        ("gather", "Tensor self, int dim, Tensor index", "--shape 2x5x3 dim=-2", 5),
    ]:
        define(host, f"t::{name}({arguments}) -> ()")
        process = launch(f"--op t::{name} {words}")
        invoke = host.next_invoke()
        indices = invoke.ask("get", id=invoke.args[-1]["id"])
        invoke.fail([3, "seen"])
        finish(process, 1)
        assert indices["dtype"] == "int64"
        assert set(memoryview(indices["data"]).cast("q")) == set(range(places))


def test_a_random_operator_may_vary(bench, host):
    counter = itertools.count()
    for name, arguments in [
        ("randn_like", "Tensor x"),
        ("f", "Tensor x, Generator? generator=None"),
    ]:
        define(host, f"t::{name}({arguments}) -> Tensor", lambda _: [[float(next(counter))]])
        with host.serving():
            assert bench(f"--op t::{name}")["calls"] > 0


def test_mistakes_are_explained(launch, host):
    define(host, "t::f(Tensor x, str mode) -> Tensor")
    for words, status, message in [
        ("", 2, "expected --op OP or --mix FILE"),
        ("--op sofmax", 1, "did you mean 'softmax'?"),
        ("--op t::f", 2, "pass it as mode=VALUE"),
        ("--op add --transport pigeon", 2, "unknown transport 'pigeon'"),
        ("--op add --rate 10,000", 2, "write '10,000' without them"),
        ("--op add --max-p99 5", 2, "a time with its unit"),
        ("--op add --clients 0", 2, "--clients: expected a whole number"),
        ("--op add --shape 4y", 2, "expected a shape"),
        ("--op add --shape 4 --size 8", 2, "no shape has one"),
        ("--op add --shape 99999999x99999999", 2, "past the daemon's limit"),
        ("--op neg --shape 4 --shape 4", 2, "got 2 shapes"),
        ("--op add beta=1", 2, "opctl schema add"),
        ("--op add --search", 2, "needs --max-p99"),
        ("--op add --json --csv -", 2, "the standard output"),
        ("--op add --html no/such/folder", 1, "cannot write"),
        ("--op mm --shape 2x3,4x5", 1, "The call was aten::mm(float32[2, 3], float32[4, 5])"),
    ]:
        out, err = finish(launch(words), status)
        assert not out and message in err


@each_transport
def test_a_tensor_that_is_written_but_not_returned_is_a_handle(bench, host, transport):
    define(host, "t::fill(Tensor(a!) x) -> ()", lambda _: [])
    with host.serving():
        assert bench(f"--op t::fill --clients 2 --transport {transport}")["calls"] > 0


@each_transport
def test_wrong_answers_are_errors(bench, host, transport):
    counter = itertools.count()
    define(host, "t::f(Tensor x) -> Tensor", lambda _: [[float(next(counter))]])
    with host.serving():
        report = bench(f"--op t::f --transport {transport} --max-errors 1e9", 1)
        assert report["errors"] == report["wrong_answers"] > report["calls"] == 0
        assert bench(f"--op t::f --transport {transport} --check shapes")["errors"] == 0


def test_a_wrong_answer_in_the_warm_up_counts(bench, host):
    counter = itertools.count()
    define(host, "t::f(Tensor x) -> Tensor", lambda _: [[float(next(counter) == 1)]])
    with host.serving():
        report = bench("--op t::f --warmup 50ms", 1)
    assert report["errors"] == report["wrong_answers"] == 1


def test_timeouts_are_counted_apart_and_thresholds_set_the_status(bench, host):
    define(host, "t::f(Tensor x) -> Tensor", slow_echo)
    with host.serving():
        report = bench("--op t::f --timeout 5", 1)
        assert report["timeouts"] > report["errors"] == report["calls"] == 0
        assert bench("--op t::f --timeout 5 --max-errors 0", 3)["missed"] == "--max-errors"
        assert bench("--op t::f --max-p99 5ms", 3)["missed"] == "--max-p99"
        assert bench("--op t::f --min-rate 100", 3)["missed"] == "--min-rate"
        assert bench("--op t::f --min-rate 0.01 --max-p99 1m")["missed"] is None
        assert bench("--op t::f --search --rate 4 --max-p99 5ms", 3)["highest_rate"] is None


def test_an_overload_shows_as_offered_but_not_achieved(bench):
    report = bench("--op add --rate 1000M")
    assert report["offered_per_s"] == pytest.approx(1e9, rel=0.01)
    assert report["unsent"] > report["calls"]
    assert report["latency_us"]["p50"] > 50_000


def test_a_stall_counts_against_every_call_that_was_due(launch, host):
    process, invoke = begin_hosted(launch, host, "--rate 100 --duration 1")
    time.sleep(0.8)
    host.register(echo, op="t::f", key="CPU", override=True)
    invoke.reply(echo(invoke))
    with host.serving():
        report = json.loads(finish(process)[0])
    assert report["latency_us"]["p90"] > 500_000


def test_a_generator_that_falls_behind_says_so(launch, host):
    process, invoke = begin_hosted(launch, host, "--rate 20 --duration 2 --pipeline 64")
    process.send_signal(signal.SIGSTOP)
    host.register(echo, op="t::f", key="CPU", override=True)
    invoke.reply(echo(invoke))
    time.sleep(0.3)
    process.send_signal(signal.SIGCONT)
    with host.serving():
        assert json.loads(finish(process)[0])["generator_limited"]


@each_transport
def test_a_dead_daemon_ends_the_run(launch, daemon, host, transport):
    process, _ = begin_hosted(launch, host, f"--duration 50 --transport {transport}", 1)
    daemon.kill()
    report = json.loads(finish(process, 1)[0])
    assert (report["calls"], report["errors"]) == (1, 1)
    assert "closed the connection" in report["cut_short"]


def test_a_stuck_call_ends_the_run(launch, host):
    process, _ = begin_hosted(launch, host, "--timeout 1s")
    report = json.loads(finish(process, 1)[0])
    assert (report["timeouts"], report["errors"]) == (1, 0)
    assert "did not answer" in report["cut_short"]


def test_ctrl_c_prints_what_was_measured(launch, host):
    process, _ = begin_hosted(launch, host, "--duration 50", 1)
    process.send_signal(signal.SIGINT)
    report = json.loads(finish(process, 130)[0])
    assert (report["calls"], report["errors"], report["cut_short"]) == (1, 0, "interrupted")


def test_a_terminal_gets_a_progress_line(launch):
    screen, terminal = pty.openpty()
    json.loads(finish(launch("--op add --duration 0.2 --json", stderr=terminal))[0])
    assert b"run 1, measuring" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


def test_a_run_that_never_starts_leaves_the_reports_as_they_were(launch, tmp_path):
    (tmp_path / "old").write_text("kept")
    finish(launch("--op sofmax --csv old --html new"), 1)
    assert (tmp_path / "old").read_text() == "kept" and not (tmp_path / "new").exists()


def test_the_verdict_follows_the_report(launch):
    process = launch("--op add --csv - --min-rate 1000M", stderr=subprocess.STDOUT)
    assert finish(process, 3)[0].endswith("opctl: missed the threshold --min-rate\n")


def test_a_sweep_runs_every_combination(launch):
    out, _ = finish(launch("--op neg --size 1,9 --clients 1,2 --rate 100,200 --csv -"))
    rows = [(row["size"], row["clients"], row["rate"]) for row in csv.DictReader(io.StringIO(out))]
    assert rows == list(itertools.product(["1", "9"], ["1", "2"], ["100", "200"]))


def test_a_search_gives_the_highest_rate_that_passed(bench, host):
    define(host, "t::f(Tensor x) -> Tensor", slow_echo)
    with host.serving():
        report = bench("--op t::f --search --rate 80 --max-p99 1m --duration 0.3")
    passed = [run["settings"]["rate"] for run in report["runs"] if not run["missed"]]
    assert report["highest_rate"] == max(passed) < 55


def test_a_mix_reads_the_same_however_it_is_typed(bench, launch, tmp_path):
    def read(text):
        (tmp_path / "mix").write_bytes(text.encode())
        return [(call["call"], call["weight"]) for call in bench("--mix mix")["workload"]]

    (documented,) = blocks("load-testing.md", "text")
    assert len(read(documented)) == 3
    clean = read("3 add 2x2 int32 alpha=2\n1 sum 2x2 dim=[0,1]\n")
    typed = "\ufeff# é\r\n\r\n 3.0\tadd\u00a0[2, 2]  int32 alpha = 2 # a\r\n"
    assert read(typed + "0 neg\r1 sum 2X2 dim=[0, 1] ") == clean
    for line in ["add 3", "1,5 add", "-1 add", "1", "1 add 4 x 4", "1 add int8 int16", "1 ad"]:
        (tmp_path / "mix").write_text(f"1 neg\r\n\r\n{line}\r\n")
        assert "mix: line 3: " in finish(launch("--mix mix"), 1 if line == "1 ad" else 2)[1]


def test_a_mix_follows_its_weights(bench, tmp_path):
    (tmp_path / "mix").write_text("9 neg\n1 abs\n")
    common, rare = bench("--mix mix --pipeline 4000")["workload"]
    assert 7 < common["calls"] / rare["calls"] < 11


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@each_transport
def test_a_kernels_error_stays_text_in_every_format(launch, bench, host, tmp_path, transport):
    text = '=1+1,"<script>x</script>&amp;\nrun'

    def fail(_):
        raise RpcError(2, f"{text}\x1b[2J")

    define(host, "t::f(Tensor x) -> Tensor", fail)
    (tmp_path / "=mix").write_text("1 t::f\n1 neg\n")
    words = f"--mix =mix --pipeline 64 --transport {transport}"
    with host.serving():
        table, _ = finish(launch(f"{words} --csv c --html h"), 1)
        assert text in bench(words, 1)["workload"][0]["first_error"]
    shown = text.replace("\n", "\\x0a")
    assert "\\x0arun\\x1b[2J" in table
    (row,) = csv.DictReader(io.StringIO((tmp_path / "c").read_text()))
    assert row["workload"] == "'=mix" and shown in row["first_error"]
    page = Page((tmp_path / "h").read_text())
    assert shown in page.text and page.tags.count("section") == 2
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
