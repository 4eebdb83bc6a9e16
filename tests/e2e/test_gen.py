"""The skeletons of `opctl gen`, built and run as they are generated."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest

from harness import Daemon, array, build_folder, tensor
from support import ROOT, blocks, held

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TEXT = '*/ "\\\n??/ /* \u202e """'
AWKWARD = (
    "t::awkward(Tensor cx, int int, float? errno, int NULL, int cx_bdim, int result, str opd_int="
    + '"*/ \\"\\\\\\n??/ /* \u202e \\"\\"\\"", *, int lambda=3, int cx_=4) -> Tensor'
)
WIDE = f"t::wide(Tensor x, {', '.join(f'int a{i}={i}' for i in range(16))}) -> Tensor"
KERNELS = ["add_.Tensor", "cat.default", "max.dim", "t::awkward", "t::wide", "t::plain"]
RULES = ["add_.Tensor", "t::awkward", "t::wide"]
# One process for all the scripts, whose clients serve in the background.
SERVE_ALL = """
import signal, sys, opd
kept = []
opd.Client.serve_forever = lambda c: kept.append(c)
for source in sys.argv[1:]:
    exec(source, {})
signal.pause()
"""


def gen(daemon, *words):
    command = [build_folder() / "opctl", "gen", "--socket", daemon.socket, *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def skeletons(daemon, language, kernels, rules):
    for what, ops in ("kernel", kernels), ("batch-rule", rules):
        for op in ops:
            done = gen(daemon, what, op, "--lang", language)
            assert "YOUR LOGIC GOES HERE" in done.stdout, done.stderr
            yield done.stdout


def compile_all(sources, folder):
    flags = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-shared", "-fPIC"]
    libraries = []
    for number, source in enumerate(sources):
        libraries.append(folder / f"{number}.so")
        command = ["cc", *flags, "-I", ROOT / "proto/include", "-xc", "-", "-o", libraries[-1]]
        subprocess.run(command, input=source, text=True, check=True)
    return libraries


@contextlib.contextmanager
def running(daemon, language, sources, folder):
    if language == "c":
        command = [build_folder() / "opctl", "host", *compile_all(sources, folder)]
    else:
        command = [sys.executable, "-c", SERVE_ALL, *sources]
    env = os.environ | {
        "OPD_SOCKET": str(daemon.socket),
        "PYTHONPATH": str(ROOT / "client/python/src"),
    }
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as host:
        try:
            for _ in range(1 if language == "c" else len(sources)):
                assert host.stdout.readline() == b"serving\n"
            yield
        finally:
            host.kill()


def mapped(peer, op, x, *args, depth):
    """Calls `op` on `x` under `depth` levels."""
    levels, value = [], tensor(x)
    for size in x.shape[:depth]:
        levels.append(peer.ask("create_level", size=size))
        value = {"id": peer.call("opd::batch", value, levels=levels, keep=True)[0]["id"]}
    value = {"id": peer.call(op, value, *args, levels=levels, keep=True)[0]["id"]}
    while levels:
        value = {"id": peer.call("opd::unbatch", value, levels=levels, keep=True)[0]["id"]}
        levels.pop()
    return held(peer, value["id"])


def is_covered(peer, op, key):
    return "registration" in peer.ask("table", op=op)[key]


@pytest.mark.parametrize("language", ["c", "python"])
def test_skeletons_run_as_they_are(daemon, peer, host, language, tmp_path):
    seen = []

    def negate(invoke):
        seen.append(invoke.args[1:])
        return [tensor(-array(invoke.args[0]))]

    for schema in AWKWARD, WIDE:
        host.ask("define", schema=schema)
        host.register(negate, op=schema.split("(")[0], key="CPU")
    host.ask("define", schema="t::plain(int n) -> (int, bool)")
    host.register(
        lambda invoke: [invoke.args[0] + 1, True], op="t::plain", key="CompositeExplicitAutograd"
    )
    sources = list(skeletons(daemon, language, KERNELS, RULES))
    with running(daemon, language, sources, tmp_path), host.serving():
        assert all(is_covered(peer, op, "CPU") for op in KERNELS)
        peer.ask("put", id=1, tensor=tensor(X))
        peer.call("add_.Tensor", {"id": 1}, tensor(X), kwargs={"alpha": 2})
        assert np.array_equal(held(peer, 1), 3 * X)
        assert np.array_equal(
            array(peer.call("cat", [tensor(X), tensor(X)], 1)[0]), np.hstack([X, X])
        )
        assert [array(x).tolist() for x in peer.call("max.dim", tensor(X), 1)] == [[2, 5], [2, 2]]
        assert peer.call("t::plain", 1) == [2, True]
        for depth in 0, 1, 2:
            assert np.array_equal(mapped(peer, "t::awkward", X, 1, None, 2, 5, 6, depth=depth), -X)
            assert seen[-1] == [1, None, 2, 5, 6, TEXT, 3, 4]
            assert np.array_equal(mapped(peer, "t::wide", X, depth=depth), -X)
            assert np.array_equal(mapped(peer, "add_.Tensor", X, 1.5, depth=depth), X + 1.5)


def test_the_same_source_runs_in_the_daemon(daemon, tmp_path):
    libraries = compile_all(
        skeletons(daemon, "c", ["relu.default"], ["relu.default", "add_.Tensor"]), tmp_path
    )
    with Daemon(*(word for library in libraries for word in ("--load", library))) as loaded:
        peer = loaded.connect()
        for depth in 0, 1, 2:
            assert np.array_equal(mapped(peer, "relu", X - 2, depth=depth), np.maximum(X - 2, 0))
            assert np.array_equal(mapped(peer, "add_.Tensor", X, 1.5, depth=depth), X + 1.5)


@pytest.mark.parametrize("loaded", [False, True])
def test_the_documented_rule_serves_nested_levels(daemon, loaded, tmp_path):
    sources = [blocks("writing-a-kernel.md", "c")[1]]
    x = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    with contextlib.ExitStack() as stack:
        if loaded:
            daemon = stack.enter_context(Daemon("--load", *compile_all(sources, tmp_path)))
        else:
            stack.enter_context(running(daemon, "c", sources, tmp_path))
        peer = daemon.connect()
        for depth in 0, 1, 2:
            assert np.array_equal(mapped(peer, "demo::flip", x, depth=depth), np.flip(x, depth))
        assert "demo::flip" not in str(peer.ask("stats"))


def test_mistakes_are_explained(daemon):
    for words, status, parts in [
        (["kernel", "sum"], 1, ["ambiguous", "aten::sum.default\n", "aten::sum.dim_IntList"]),
        (["kernel", "add.Tenser"], 1, ["'add.Tenser' is unknown", "aten::add.Tensor\n"]),
        (["batch-rule", "sofmax"], 1, ["unknown operator 'sofmax'; did you mean 'softmax'?"]),
        (["rule", "relu"], 2, ["expected kernel or batch-rule"]),
        (["kernel", "relu", "--lang", "go"], 2, ["expected c or python"]),
    ]:
        done = gen(daemon, *words)
        assert (done.returncode, done.stdout) == (status, "")
        assert all(part in done.stderr for part in parts), done.stderr
