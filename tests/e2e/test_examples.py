"""The demo, and the examples in the docs, built against an installed libopd."""

import os
import re
import shlex
import subprocess

import pytest

from support import ROOT, blocks


def output(*command, **options):
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=120, **options
    ).stdout


@pytest.fixture
def environment(daemon):
    inherited = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    return {**inherited, "OPD_SOCKET": str(daemon.socket)}


@pytest.fixture
def make(prefix, build, tmp_path):
    """Builds a program from its source, with the sanitizers that the library has."""
    package = next(prefix.rglob("opd.pc"))
    flags = shlex.split(output("pkg-config", "--cflags", "--libs", package))
    flags += ["-Wall", "-Werror", f"-Wl,-rpath,{package.parents[1]}"]
    sanitizers = re.findall(r"OPD_SANITIZE:\w+=(.+)", (build / "CMakeCache.txt").read_text())
    flags += [f"-fsanitize={names}" for names in sanitizers]

    def make_one(source, language):
        compiler = {"c": ["cc", "-std=c11", "-pedantic"], "c++": ["c++", "-std=c++11"]}[language]
        output(*compiler, "-x", language, "-", *flags, "-o", tmp_path / "program", input=source)
        return tmp_path / "program"

    return make_one


def check_transcript(transcript, prefix, environment):
    for step in transcript.split("$ ")[1:]:
        command, expected = step.split("\n", 1)
        program, *words = shlex.split(command)
        done = subprocess.run(
            [prefix / "bin" / program, *words], capture_output=True, text=True, env=environment
        )
        assert done.stdout + done.stderr == expected


def test_the_c_example_runs(make, environment):
    source = blocks("c.md", "c")[0]
    assert source == (ROOT / "client/examples/add.c").read_text()
    assert output(make(source, "c"), env=environment) == "1.5 2.5 3.5\n"


def test_the_layers_example_runs(make, environment):
    source = blocks("c.md", "c")[1]
    assert [output(make(source, "c"), env=environment)] == blocks("c.md", "text")


def test_the_programs_example_runs(make, environment):
    program = make(blocks("c.md", "c")[2], "c")
    assert output(program, env=environment, cwd=ROOT / "tests/fixtures") == "1 0\n"


def test_the_cpp_example_runs(make, environment):
    (source,) = blocks("c.md", "cpp")
    assert output(make(source, "c++"), env=environment) == "3\n"


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_hosted_kernel_serves(make, prefix, environment, language):
    source = blocks("writing-a-kernel.md", "c")[0]
    assert source == (ROOT / "client/examples/scale.c").read_text()
    with subprocess.Popen(
        [make(source, language)], stdout=subprocess.PIPE, env=environment
    ) as host:
        try:
            assert host.stdout.readline() == b"serving demo::scale\n"
            (transcript,) = blocks("writing-a-kernel.md", "console")
            check_transcript(transcript, prefix, environment)
        finally:
            host.kill()


def test_the_installed_opctl_prints_what_its_page_says(prefix, environment):
    first, second, *_with_process_ids = blocks("opctl.md", "console")
    check_transcript(first + second, prefix, environment)


def test_the_library_exports_what_its_headers_declare_and_no_more(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    declared = set(re.findall(r"^OPD_API [^(]*?(\w+)\(", headers, re.MULTILINE))
    library = next(prefix.rglob("libopd.so"))
    symbols = output("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert set(symbols) == declared
    assert "[libopd.so.0]" in output("readelf", "--dynamic", library)


def test_the_demo_shows_its_three_points_in_a_screenful_and_leaves_nothing(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    text = output(
        ROOT / "client/examples/demo.sh", build, "2", env={**os.environ, "TMPDIR": str(folder)}
    )
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 100
    before, during, after = text.split("\n\n")
    assert re.search(r"capability \w+.*\n.* GFLOP/s", before)
    assert re.search(r"table linear +AutogradCPU +kernel +registration", during)
    assert re.search(r"table gelu +AutogradCPU +fallthrough +registration", during)
    counts = dict(re.findall(r"calls\('aten::(\w+).*= (\d+)", during))
    assert counts == {"linear": "2", "gelu": "0", "softmax": "2"}
    assert re.findall("table .*built in", before) == re.findall(" (table .*built in)", after) != []
    first, *later = re.findall(r"y\[0\]\[0\] = (.*)", text)
    assert later == [first, first]
    assert list(folder.iterdir()) == []
