"""opctl metrics, read by Prometheus's own tools, and by scrapers that behave badly."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import time
import urllib.parse

import msgpack
import pytest

from harness import Code, tensor
from harness.peer import PATIENCE
from support import ROOT, blocks, refused

ADD = 'op="aten::add.Tensor",key="CPU"'
MOST_SCRAPERS = 128


def samples(page):
    pairs = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in pairs}


def fetch(port, path="/metrics", method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(port):
    status, page = fetch(port)
    assert status == 200
    return samples(page)


def run(build, path, *words):
    command = [build / "opctl", "metrics", "--socket", path, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


@contextlib.contextmanager
def exporter(build, path, *words, errors=0):
    """Gives its port. It must end cleanly on SIGTERM, having printed that many errors."""
    command = [build / "opctl", "metrics", "--socket", path, "--listen", "0", *words]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            line = process.stdout.readline()
            yield int(re.fullmatch(r"serving http://127\.0\.0\.1:(\d+)/metrics\n", line)[1])
            process.terminate()
            printed = process.communicate(timeout=PATIENCE)[1]
            assert (process.returncode, printed.count("\n")) == (0, errors), printed
        finally:
            process.kill()


@pytest.fixture
def used(daemon, peer):
    """A daemon with a sample of every metric."""
    for _ in range(3):
        peer.call("add", [1], [2])
    with refused(Code.INVALID_ARGUMENT):
        peer.call("add", [1, 2], [1, 2, 3])
    peer.register(key="PrivateUse1", kind="cpu")
    peer.call("neg", tensor([1], device="privateuse1"))
    return daemon


def test_the_text_agrees_with_the_method_and_with_itself(build, used):
    found = samples(run(build, used.socket).stdout)
    assert found["opd_up"] == 1
    assert found[f"opd_calls_total{{{ADD}}}"] == 4
    assert found[f'opd_call_errors_total{{{ADD},code="INVALID_ARGUMENT"}}'] == 1
    assert found['opd_fallbacks_total{op="aten::neg",key="PrivateUse1"}'] == 1
    buckets = [n for name, n in found.items() if f"_bucket{{{ADD}" in name]
    assert buckets == sorted(buckets)
    assert buckets[-1] == found[f"opd_call_duration_seconds_count{{{ADD}}}"] == 4
    seconds = sum(n for name, n in found.items() if f"_phase_seconds_total{{{ADD}" in name)
    assert seconds == pytest.approx(found[f"opd_call_duration_seconds_sum{{{ADD}}}"])
    series = json.loads(run(build, used.socket, "--json").stdout)["series"]
    (add,) = (each for each in series if each["op"] == "aten::add.Tensor")
    assert seconds == pytest.approx((add["queue_ns"] + add["kernel_ns"]) / 1e9)


def test_the_docs_list_each_metric_with_its_type(build, used):
    printed = re.findall(r"^# TYPE (\w+) (\w+)$", run(build, used.socket).stdout, re.MULTILINE)
    page = (ROOT / "docs/monitoring.md").read_text()
    assert sorted(printed) == sorted(re.findall(r"^\| `(opd_\w+)` \| (\w+) \|", page, re.MULTILINE))


def test_promtool_finds_no_fault(build, used):
    page = run(build, used.socket).stdout
    command = ["promtool", "check", "metrics"]
    checked = subprocess.run(command, input=page, capture_output=True, text=True, timeout=PATIENCE)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_prometheus_scrapes_it_and_answers_the_queries_of_the_docs(build, used, peer, tmp_path):
    """Prometheus waits five seconds before its first scrape, and has no flag to shorten that."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        web = probe.getsockname()[1]

    def query(text):
        with contextlib.suppress(ConnectionRefusedError):
            status, body = fetch(web, "/api/v1/query?" + urllib.parse.urlencode({"query": text}))
            assert status in (200, 503), body
            return json.loads(body)["data"]["result"] if status == 200 else []

    def await_answer(text):
        deadline = time.monotonic() + PATIENCE
        while not (result := query(text)):
            assert time.monotonic() < deadline, (tmp_path / "log").read_text()
            peer.call("abs", [1])
            with refused(Code.RESOURCE_EXHAUSTED):
                peer.call("ones", [1 << 50])
            time.sleep(0.05)
        return result

    with exporter(build, used.socket) as port, (tmp_path / "log").open("w") as log:
        config = blocks("monitoring.md", "yaml")[0].replace("9464", str(port))
        (tmp_path / "config").write_text("global: { scrape_interval: 100ms }\n" + config)
        flags = ["--config.file=config", f"--web.listen-address=127.0.0.1:{web}"]
        command = ["prometheus", *flags, "--storage.tsdb.path=data"]
        with subprocess.Popen(command, cwd=tmp_path, stderr=log) as server:
            try:
                assert await_answer(f"opd_calls_total{{{ADD}}}")[0]["value"][1] == "4"
                for text in blocks("monitoring.md", "promql")[0].split("\n\n"):
                    await_answer(text)
            finally:
                server.kill()


def test_a_label_stays_text_whatever_the_daemon_sends(build, folder):
    """A real daemon lets no such name in."""
    series = [{"op": 'a"} 1\nopd_up 0\x1b\\', "key": "\\n", "calls": 1, "buckets": [1]}]
    answers = {"info": {"protocol": 1}, "metrics": {"series": series}}
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        command = ["env", "OPD_TRANSPORT=socket", build / "opctl", "metrics", "--socket=s"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            with listener.accept()[0] as link, link.makefile("rb", 0) as stream:
                for _, number, method, _ in msgpack.Unpacker(stream):
                    link.sendall(msgpack.packb([1, number, None, answers[method]]))
            page = process.stdout.read()
    assert rb'opd_calls_total{op="a\"} 1\\x0aopd_up 0\\x1b\\",key="\\n"} 1' in page.splitlines()
    subprocess.run(["promtool", "check", "metrics"], input=page, check=True, timeout=PATIENCE)


def test_the_exporter_outlives_the_daemon(build, start, folder):
    path = folder / "opd.sock"
    with exporter(build, path, errors=2) as port:
        for _ in range(2):
            assert scrape(port) == scrape(port) == {"opd_up": 0}
            daemon = start(socket=path)
            daemon.connect().call("add", [1], [2])
            assert scrape(port)[f"opd_calls_total{{{ADD}}}"] == 1
            daemon.stop()


def test_a_stuck_daemon_is_down(build, daemon):
    with exporter(build, daemon.socket, "--timeout=50", errors=1) as port:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            assert scrape(port) == {"opd_up": 0}
        finally:
            daemon.process.send_signal(signal.SIGCONT)


def test_idle_and_slow_scrapers_hold_up_neither_others_nor_the_end(build, daemon):
    with contextlib.ExitStack() as stack, exporter(build, daemon.socket) as port:
        idlers = []
        for i in range(MOST_SCRAPERS + 8):
            idlers.append(socket.create_connection(("127.0.0.1", port), PATIENCE))
            stack.enter_context(idlers[-1]).sendall(b"GET /metr" * (i % 2))
        assert scrape(port)["opd_up"] == 1
        assert idlers[0].recv(1) == b""


def test_only_a_get_of_metrics_is_served(build, daemon):
    with exporter(build, daemon.socket) as port:
        assert fetch(port, "/")[0] == 404
        assert fetch(port, method="POST")[0] == 405
        assert fetch(port, method="HEAD") == (200, "")
        taken = run(build, daemon.socket, "--listen", str(port))
        assert taken.returncode == 1
        assert f"--listen: cannot listen on 127.0.0.1:{port}" in taken.stderr


@pytest.mark.parametrize("words", [["--listen=65536"], ["--listen="], ["--listen=0", "--json"]])
def test_a_bad_command_line_is_refused(build, folder, words):
    result = run(build, folder / "none.sock", *words)
    assert result.returncode == 2
    assert "--listen" in result.stderr
