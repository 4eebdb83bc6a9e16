"""Clients with no opd code in them, running the examples in docs/grpc.md."""

import json
import os
import re
import subprocess
import sys

import pytest

from support import ROOT, blocks


@pytest.fixture
def shell(daemon, tmp_path):
    """Runs a command in an empty folder, and gives all that it prints."""
    path = os.pathsep.join([sys.exec_prefix + "/bin", os.environ["PATH"]])
    environment = {**os.environ, "OPD_SOCKET": str(daemon.socket), "PATH": path}

    def run(command, given=""):
        pipes = {"input": given, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(
            ["sh", "-c", command], cwd=tmp_path, env=environment, text=True, timeout=60, **pipes
        ).stdout

    return run


@pytest.fixture
def grpcurl(shell):
    return lambda words, given="": shell(
        f'grpcurl -plaintext {"-d @" if given else ""} "unix://$OPD_SOCKET" {words}', given
    )


def check_example(shell, source):
    """It must print what the comment after its `print` says."""
    (expected,) = re.findall(r"^print.*  # (.*)", source, re.MULTILINE)
    assert shell("python -", source) == expected + "\n"


def test_grpcurl_prints_what_the_page_says(shell):
    (transcript,) = blocks("grpc.md", "console")
    steps = re.findall(r"^\$ (.*\n(?:    .*\n)*)((?:[^$].*\n)*)", transcript, re.MULTILINE)
    assert len(steps) == 2
    for command, expected in steps:
        assert shell(command) == expected


def test_grpcurl_lists_and_describes_the_services_with_their_comments(grpcurl):
    assert {"opd.v1.Dispatcher", "grpc.health.v1.Health"} <= set(grpcurl("list").split())
    assert "// Runs an operator.\n  rpc Call (" in grpcurl("describe")
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_grpcurl_keeps_a_tensor_in_a_session(grpcurl):
    requests = """
        {"id": 1, "put": {"id": 7, "tensor": {"values": [[0.1, "NaN"], ["-Infinity", 2]]}}}
        {"id": 2, "call": {"op": "neg", "args": [{"tensor": {"id": 7}}], "keep": {"ids": [8]}}}
        {"id": 3, "get": {"id": 8, "as_values": true}}
    """
    text = grpcurl("opd.v1.Dispatcher/Session", requests)
    welcome, _, _, got = json.loads("[" + text.replace("}\n{", "},{") + "]")
    assert welcome["welcome"]["protocol"] == "1"
    assert got["get"]["values"] == [[-0.1, "NaN"], ["Infinity", -2]]


def test_grpcio_calls_and_hosts_a_kernel_with_generated_stubs(shell, tmp_path):
    (tmp_path / "proto").symlink_to(ROOT / "proto")
    (generate,) = blocks("grpc.md", "sh")
    assert shell(generate) == ""
    check_example(shell, blocks("grpc.md", "python")[0])


def test_a_stock_msgpack_rpc_library_calls_an_operator(shell):
    check_example(shell, blocks("grpc.md", "python")[1])
