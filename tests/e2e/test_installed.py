"""What is installed besides the programs. `./dev package --check` tries the packages themselves."""

import json
import os
import re
import subprocess
import tomllib

import pytest

from support import ROOT

PACKAGING = ROOT / "server/packaging"


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=60, **options)


def test_all_packages_have_the_daemons_version(build):
    def stated(path, pattern):
        return re.findall(pattern, (ROOT / path).read_text())

    lock = json.loads((ROOT / "client/node/package-lock.json").read_text())
    versions = [
        *stated("CMakeLists.txt", r"project\(opd VERSION (\S+)"),
        *stated("client/python/src/opd/__init__.py", r'__version__ = "(.*)"'),
        *stated("client/go/doc.go", r'const Version = "(.*)"'),
        *stated("client/node/package.json", r'"version": "(.*)"'),
        lock["version"],
        lock["packages"][""]["version"],
    ]
    assert versions == [output(build / "opd", "--version").split()[1]] * 6


def test_the_image_and_a_failed_pip_install_name_all_the_libraries():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]
    needed = re.search(r"LIBRARIES=\((.*?)\)", (ROOT / "dev").read_text(), re.DOTALL)[1]
    assert set(needed.split()) <= set(settings["messages"]["after-failure"].split())
    assert set(needed.split()) <= set((ROOT / "docker/Dockerfile").read_text().split())


@pytest.mark.parametrize("program", ["opd", "opctl"])
def test_the_man_page_has_each_option_as_an_entry(build, tmp_path, program):
    output(PACKAGING / "manual.sh", build / program, tmp_path / "page")
    page = re.sub(r"\\(&|f.)", "", (tmp_path / "page").read_text()).replace("\\-", "-")
    helps = (tmp_path / "page.help").read_text()
    options = set(re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE))
    assert len(options) > 30
    assert set(re.findall(r"^\.TP\n(--[\w-]+)", page, re.MULTILINE)) == options
    assert f'"opd {helps.split()[1]}"' in page.splitlines()[0]
    for usage in re.findall(r"^Usage: (opctl [a-z].*)", helps, re.MULTILINE):
        assert f"\n.SS {usage}\n" in page


def test_completion(build, daemon, tmp_path):
    def offers(line):
        script = PACKAGING / "completion.bash"
        path = {"PATH": f"{build}:{os.environ['PATH']}", "OPD_SOCKET": str(tmp_path / "none")}
        complete = ROOT / "tests/package/complete.sh"
        return output(complete, script, line, cwd=tmp_path, env=os.environ | path).splitlines()

    (tmp_path / "x y.npy").touch()
    at = f"--socket {daemon.socket}"
    assert offers("opd --cpu") == ["--cpu-capability"]
    assert offers("opd --threads 2 --ver") == ["--version"]
    assert offers("opd --model m=x") == ["x y.npy"]
    assert offers("opd --token-file=x") == ["x y.npy"]
    assert offers("opctl --json --timeout 5 unl") == ["unload"]
    assert offers("opctl load --we") == ["--weights"]
    assert offers("opctl call --we") == []
    assert offers("opctl load m x") == ["x y.npy"]
    assert offers("opctl call add @x") == ["@x y.npy"]
    assert offers("opctl gen b") == ["batch-rule"]
    assert offers("opctl call softma") == []  # no daemon
    assert "softmax" in " ".join(offers(f"opctl {at} call softma"))
    assert all(name.startswith("softma") for name in offers(f"opctl {at} table aten::softma"))


def test_cmake_finds_a_prefix_that_was_moved(prefix, tmp_path):
    output("cp", "-a", prefix, tmp_path / "moved")
    settings = [f"-DCMAKE_PREFIX_PATH={tmp_path}/moved", f"-DSOURCES={ROOT}/client/examples"]
    output("cmake", "-S", ROOT / "tests/package", "-B", tmp_path / "build", *settings)
    said = output("cmake", "--build", tmp_path / "build", "--verbose")
    assert f"{tmp_path}/moved/lib" in said and f"{tmp_path}/moved/include" in said
