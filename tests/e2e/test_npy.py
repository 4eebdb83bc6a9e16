"""opctl with NumPy's files: @file.npy and --out file.npy."""

import io
import os
import resource
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

DTYPES = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
SAMPLE = np.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.fixture
def run(build, daemon, tmp_path, monkeypatch):
    """Runs `opctl call` in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPD_SOCKET", str(daemon.socket))
    return lambda *words, **options: subprocess.run(
        [build / "opctl", "call", *words], capture_output=True, timeout=60, **options
    )


@pytest.fixture
def result(run):
    def of(*words, **options):
        done = run(*words, "--out", "result.npy", **options)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        return np.load("result.npy")

    return of


def saved(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.asanyarray(array), version)
    return buffer.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text) + 1) + text.encode() + b"\n" + data


def declaring(descr, shape, data=b""):
    return with_header(f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}", data)


def assert_same(got, expected):
    expected = np.asarray(expected)
    native = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(got, native, strict=True)


def assert_failed(done, status, *words):
    assert (done.returncode, done.stdout) == (status, b""), done.stderr
    for word in words:
        assert word in done.stderr.decode()


def listing():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("dtype", DTYPES)
def test_whatever_numpy_saves_comes_back_the_same(result, dtype):
    random = np.random.default_rng(0)
    for shape in [(), (0,), (3, 0, 2), (5,), (2, 3, 4), (1,) * 14 + (2, 3)]:
        for byte_order, order in ["<C", ">C", "<F", ">F"]:
            array = np.array(random.integers(0, 99, shape), byte_order + dtype, order=order)
            np.save("x.npy", array)
            assert_same(result("clone", "@x.npy"), array)


def test_each_style_of_header_is_read(result):
    data = SAMPLE.tobytes()
    for content in [
        *(saved(SAMPLE, (version, 0)) for version in (1, 2, 3)),
        declaring("<f4", "(2L, 3L, 4L)", data),
        with_header("{u'shape':(2,3,4),u'fortran_order':False,u'descr':u'=f4'}", data),
        with_header('{"shape": (2, 3, 4,), "descr": "<f4", "fortran_order": False}', data),
    ]:
        Path("x.npy").write_bytes(content)
        assert_same(result("clone", "@x.npy"), SAMPLE)


def test_a_file_may_stand_wherever_a_tensor_does(result, monkeypatch, tmp_path):
    odd = "a (1), b:c=d.npy"
    np.save("x.npy", SAMPLE)
    np.save(odd, SAMPLE + 1)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert_same(result("add", f"@{odd}", "other=@~/x.npy"), 2 * SAMPLE + 1)
    for both in ["[@x.npy,@x.npy]", "( @x.npy , @'x.npy' )", "@x.npy,@x.npy"]:
        assert_same(result("cat", both, "1"), np.concatenate([SAMPLE, SAMPLE], 1))
    assert_same(result("cat", f"[@'{odd}']"), SAMPLE + 1)


def test_a_suffix_converts_exactly_or_refuses(result, run):
    tenths = np.asfortranarray(SAMPLE / 10, "f2")
    np.save("x.npy", tenths)
    assert_same(result("clone", "@x.npy:float64"), tenths.astype("f8"))
    assert run("clone", "@x.npy:meta").stdout == b"float16 [2, 3, 4] on meta\n"
    assert_failed(run("clone", "@x.npy:int8"), 1, "'x.npy'", "does not fit in int8")


def test_bfloat16_is_read_on_request_and_saved_as_float32(run):
    Path("x.npy").write_bytes(declaring("<V2", (2,), b"\xc0\x3f\x49\xc0"))  # as ml_dtypes saves it
    assert_failed(run("clone", "@x.npy"), 1, "'x.npy'", "add :bfloat16")
    assert b"saved as float32" in run("clone", "@x.npy:bfloat16", "--out", "y.npy").stderr
    assert_same(np.load("y.npy"), np.float32([1.5, -3.140625]))
    for name in "xy":
        assert run("clone", f"@{name}.npy:bfloat16").stdout == b"bfloat16 [2]\n[  1.5, -3.14]\n"


def test_anything_else_is_refused_by_name_and_cause(run):
    archive = io.BytesIO()
    np.savez(archive, SAMPLE)
    for content, cause in [
        (saved(np.ones(2, "u2")), "dtype '<u2' (unsigned"),
        (saved(np.ones(2, "c8")), "complex"),
        (saved(np.ones(2, "i4,f4")), "structured"),
        (saved(np.array([None])), "Python objects"),
        (saved(["a"]), "strings"),
        (saved(np.ones(2, "M8[ns]")), "dates"),
        (saved(np.ones((1,) * 17)), "limit of 16 dimensions"),
        (archive.getvalue(), ".npz"),
        (b"1,2\n3,4\n", "text"),
        (b"\x80\x04\x95\0\0\0\0", "not a .npy file"),
        (b"", "empty"),
        (saved(SAMPLE)[:-1], "truncated: float32 [2, 3, 4] needs 96 bytes of data, got 95"),
        (saved(SAMPLE)[:40], "truncated within its header"),
        (saved(SAMPLE) * 2, "trailing data"),
        (declaring("<f8", (1 << 59,), bytes(8)), "truncated"),
        (declaring("<f8", (1 << 40, 1 << 40)), "overflows"),
        (declaring("<f8", (1 << 70,)), "overflows"),
        (declaring("<f8", (-1,)), "expected a size at '-1"),
        (with_header("{'descr': '<f4', 'shape': ()}"), "lacks the key 'fortran_order'"),
        (b"\x93NUMPY\4\0", "got 4.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "header is past the limit"),
    ]:
        Path("x.npy").write_bytes(content)
        assert_failed(run("neg", "@x.npy"), 1, "file 'x.npy'", cause)
        assert_failed(run("neg", "@-", input=content), 1, "file '-'", cause)
    assert_failed(run("neg", "@."), 1, "file '.'", "folder")
    assert_failed(run("neg", "@none.npy"), 1, "file 'none.npy'", "No such file")
    assert_failed(run("neg", "@"), 2, "expected the name")


def test_pipes_carry_the_bytes_that_numpy_would_write(run):
    array = np.arange(100_000)
    for source, sink in [("@-", "-"), ("@/dev/stdin", "/dev/stdout")]:
        assert run("neg", source, "--out", sink, input=saved(array)).stdout == saved(-array)


@pytest.mark.flags("--max-message", "64K")
def test_a_file_may_be_larger_than_a_message(result):
    array = np.asfortranarray(np.arange(300_000).reshape(600, 500), ">i4")
    np.save("x.npy", array)
    assert_same(result("neg", "@x.npy"), -array)


def test_each_result_tensor_has_its_own_out(run, host):
    host.ask("define", schema="test::f(Tensor x) -> (Tensor, int, Tensor[])")
    host.register(lambda _: [[1], 7, [[2.5]]], op="test::f", key="CPU")
    with host.serving():
        assert run("test::f", "[0]", "--out", "a.npy", "--out=b.npy").stdout == b"7\n"
        assert_failed(run("test::f", "[0]", "--out", "c.npy"), 2, "which is 2, got 1")
        assert_failed(run("test::f", "[0]", "--out", "c.npy", "--out", "./c.npy"), 1, "twice")
        assert_failed(run("test::f", "[0]", "--out", "a.npy", "--out", "no/c.npy"), 1, "no/c.npy")
    assert (np.load("a.npy").tolist(), np.load("b.npy").tolist()) == ([1], [2.5])
    assert listing() == ["a.npy", "b.npy"]


def test_out_may_replace_an_input_and_keeps_its_mode_and_links(run):
    np.save("x.npy", SAMPLE)
    Path("x.npy").chmod(0o640)
    Path("link.npy").symlink_to("x.npy")
    assert run("neg", "@link.npy", "--out", "link.npy").returncode == 0
    assert_same(np.load("x.npy"), -SAMPLE)
    assert Path("x.npy").stat().st_mode & 0o777 == 0o640
    assert run("neg", "1", "--out", "new.npy", preexec_fn=lambda: os.umask(0o027)).returncode == 0
    assert Path("new.npy").stat().st_mode & 0o777 == 0o640


def test_a_failure_leaves_the_old_file_and_no_other(run):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    np.save("x.npy", SAMPLE)
    for name in ["x.npy", "new.npy"]:
        assert_failed(run("mm", "@x.npy", "@x.npy", "--out", name), 1, "aten::mm")
        assert_failed(run("neg", "@x.npy:meta", "--out", name), 1, name, "meta")
        done = run("ones", "999,", "--out", name, preexec_fn=limit_file_size)
        assert_failed(done, 1, name, "File too large")
    assert_failed(run("neg", "1", "--out", "."), 1, "Is a directory")
    assert_same(np.load("x.npy"), SAMPLE)
    assert listing() == ["x.npy"]
