"""Kernel libraries, built against the installed headers, in the daemon and in a host."""

import contextlib
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import pytest

from harness import Code, array, tensor
from support import ROOT, await_stats, blocks, refused

ROTARY = (ROOT / "client/examples/rotary/rotary.c").read_text()
SEVEN = """
#include <opd/library.h>
static opd_status seven(opd_ctx *cx, const opd_tensor *x, opd_tensor **out) {
  OPD_TRY(opd_tensor_new(cx, OPD_I64, 0, NULL, out));
  *(int64_t *)(*out)->data = 7;
  return OPD_OK;
}
OPD_BOX(seven, Tensor, RetTensor);
static const opd_impl impls[] = {{"lib::first(Tensor x) -> Tensor", "CPU", &seven_kernel}, %s {0}};
OPD_LIBRARY(impls);
"""


@pytest.fixture
def make(prefix, tmp_path):
    include = subprocess.check_output(["pkg-config", "--cflags", next(prefix.rglob("opd.pc"))])

    def make_one(source, name="libmine.so", language="c"):
        compiler = {"c": ["cc", "-std=c11", "-pedantic"], "c++": ["c++", "-std=c++11"]}[language]
        flags = ["-Wall", "-Werror", "-shared", "-fPIC", *shlex.split(include.decode())]
        command = [*compiler, *flags, "-x", language, "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
        return tmp_path / name

    return make_one


@contextlib.contextmanager
def hosting(build, daemon, library):
    command = [build / "opctl", "host", "--socket", daemon.socket, library]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline() == b"serving\n"
            yield host
        finally:
            host.terminate()


@pytest.fixture(params=["loaded", "hosted"])
def serve(request, start, build):
    """Gives a connection to a daemon that has the library's kernels."""
    with contextlib.ExitStack() as stack:

        def serve_one(library):
            if request.param == "loaded":
                return start("--load", library, "--threads", 2).connect()
            daemon = start()
            stack.enter_context(hosting(build, daemon, library))
            return daemon.connect()

        yield serve_one


@pytest.mark.parametrize("language", ["c", "c++"])
def test_rotary_gives_its_formula(make, serve, language):
    peer = serve(make(ROTARY, language=language))
    random = np.random.default_rng(0)
    stored = random.standard_normal((2, 100, 3, 66), np.float32)
    cos, sin = random.standard_normal((2, 100, 66), np.float32)
    peer.ask("put", id=1, tensor=tensor(stored))
    peer.ask("call", op="transpose", args=[{"id": 1}, 1, 2], keep=[2])
    (got,) = peer.ask("call", op="rope::rotary", args=[{"id": 2}, tensor(cos), tensor(sin)])
    x = stored.transpose(0, 2, 1, 3)
    want = x * cos + np.concatenate([-x[..., 33:], x[..., :33]], -1) * sin
    np.testing.assert_allclose(array(got), want, atol=1e-5)

    with refused(Code.INVALID_ARGUMENT, "rope::rotary", "'sin': expected float32 [100, 66]"):
        peer.ask("call", op="rope::rotary", args=[{"id": 2}, tensor(cos), tensor(sin[1:])])
    shapes = [1, 2, 3, 4], [3, 4], [3, 4]
    args = [{"dtype": "bfloat16", "shape": shape, "device": "meta"} for shape in shapes]
    assert peer.ask("call", op="rope::rotary", args=args) == args[:1]


def test_a_marked_row_covers_a_built_in_kernel(make, serve):
    peer = serve(make(SEVEN % '{"aten::neg", "CPU", &seven_kernel, .override = true},'))
    assert array(peer.ask("call", op="neg", args=[[1]])[0]) == 7
    assert peer.ask("table", op="neg")["CPU"]["registration"] is not None


def test_a_loaded_kernel_is_spared_tensors_of_other_devices(make, start):
    peer = start("--load", make(ROTARY)).connect()
    shapes = [1, 1, 1, 2], [1, 2], [1, 2]
    args = [{"dtype": "float32", "shape": shape, "device": "meta"} for shape in shapes]
    layer = {"op": "rope::rotary", "key": "Tracer", "override": True}
    peer.register(lambda invoke: invoke.ask("redispatch", keys=["CPU"]), **layer)
    with refused(Code.INVALID_ARGUMENT, "'x': a meta tensor has no data"):
        peer.call("rope::rotary", *args, include=["Tracer"])
    with refused(Code.INVALID_ARGUMENT, "'cos': expected a tensor on meta"):
        peer.call("rope::rotary", args[0], [[0.0, 0.0]], args[2])


FAULTS = {
    "unmarked": ('{"aten::neg", "CPU", &seven_kernel},', "aten::neg", "needs 'override'"),
    "duplicate": ('{"lib::first", "CPU", &seven_kernel},', "lib::first", "needs 'override'"),
    "signature": ('{"lib::b(int n) -> Tensor", "CPU", &seven_kernel},', "lib::b", "argument 'n'"),
    "schema": ('{"lib::first(Tensor y) -> Tensor"},', "lib::first", "already defined"),
    "key": ('{"lib::first", "Meta GPU", &seven_kernel},', "lib::first", "unknown key 'GPU'"),
    "operator": ('{"lib::none", "CPU", &seven_kernel},', "lib::none", "unknown operator"),
    "no kernel": ('{"lib::first", "Meta"},', "lib::first", "keys and a kernel"),
}
OTHER_ABI = SEVEN.replace(
    "OPD_LIBRARY(", "#undef OPD_ABI_VERSION\n#define OPD_ABI_VERSION 0\nOPD_LIBRARY("
)
BAD = {name: (SEVEN % row, *words) for name, (row, *words) in FAULTS.items()} | {
    "abi": (OTHER_ABI % "", "ABI version 0"),
    "no table": ("int nothing;", "no OPD_LIBRARY"),
    "symbol": ("void lacking(void); void f(void) { lacking(); }", "undefined symbol: lacking"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_library_is_refused_by_name_and_leaves_nothing(make, build, daemon, folder, fault):
    source, *words = BAD[fault]
    library = make(source)
    for command in (
        [build / "opd", "--socket", folder / "never", "--load", library.name],
        [build / "opctl", "host", "--socket", daemon.socket, library.name],
    ):
        done = subprocess.run(
            command, cwd=library.parent, capture_output=True, text=True, timeout=30
        )
        assert done.returncode == 1
        assert [word for word in ["libmine.so", *words] if word not in done.stderr] == []
    assert not (folder / "never").exists()
    await_stats(daemon.connect(), registrations=0)


def test_a_second_library_may_not_repeat_the_first_unmarked(make, start):
    first = make(SEVEN % "")
    second = shutil.copy(first, first.with_name("libsecond.so"))
    with pytest.raises(RuntimeError, match=r"libsecond\.so: lib::first.*needs 'override'"):
        start("--load", first, "--load", second)


def test_a_client_covers_a_loaded_kernel_only_if_marked_and_cannot_remove_it(make, start):
    peer = start("--load", make(SEVEN % "")).connect()
    with refused(Code.PERMISSION_DENIED, "override"):
        peer.ask("register", op="lib::first", key="CPU")
    with refused(Code.PERMISSION_DENIED):
        peer.ask(
            "unregister", registration=peer.ask("table", op="lib::first")["CPU"]["registration"]
        )


def test_a_host_ends_cleanly_on_a_signal(make, build, daemon):
    with hosting(build, daemon, make(SEVEN % "")) as host:
        host.send_signal(signal.SIGINT)
        assert host.wait(30) == 0


def test_the_page_quotes_the_example_and_its_commands_work(prefix, start, tmp_path):
    (table,) = blocks("kernel-libraries.md", "c")
    assert table in ROTARY
    (tmp_path / "rotary.c").write_text(ROTARY)
    compiling = blocks("kernel-libraries.md", "sh")[0]
    search = f"export PKG_CONFIG_PATH={shlex.quote(str(next(prefix.rglob('opd.pc')).parent))}\n"
    subprocess.run(["sh", "-ec", search + compiling], cwd=tmp_path, check=True)
    daemon = start("--load", tmp_path / "librotary.so", opd=prefix / "bin/opd")
    command, expected = blocks("kernel-libraries.md", "console")[0].split("\n", 1)
    words = [prefix / "bin/opctl", *shlex.split(command)[2:], "--socket", daemon.socket]
    assert subprocess.check_output(words, text=True) == expected


def test_the_daemon_exports_all_that_a_kernel_may_call(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/opd").glob("*.h"))
    declared = set(re.findall(r"^OPD_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    for program in "opd", "opctl":
        listing = ["nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "bin" / program]
        assert declared - set(subprocess.check_output(listing, text=True).split()) == set()
