"""Flags that come from variables."""

import subprocess
import sys

import pytest

from harness import Daemon
from harness.daemon import bare_environment
from support import ROOT

MODEL = ROOT / "tests/fixtures/version1.safetensors"


def published(daemon):
    return sorted(program["name"] for program in daemon.connect().ask("programs"))


def test_variables_stand_for_flags_and_limits(folder):
    (folder / "token").write_text("t" * 16)
    env = {"OPD_THREADS": "3", "OPD_MAX_HANDLES": "77", "OPD_MODEL": f"a={MODEL},b={MODEL},"}
    with Daemon(env=env | {"OPD_TCP": "0", "OPD_TOKEN_FILE": str(folder / "token")}) as daemon:
        info, names = daemon.connect().ask("info"), published(daemon)
    assert (info["threads"], info["limits"]["max_handles"]) == (3, 77)
    assert info["tcp"].startswith("127.0.0.1:") and names == ["a", "b"]


def test_a_flag_replaces_its_variable_even_a_bad_one_or_a_list():
    env = {"OPD_THREADS": "many", "OPD_MODEL": f"a={MODEL}", "OPD_TCP": "bad"}
    with Daemon("--threads=1", f"--model=b={MODEL}", env=env, tcp=True) as daemon:
        assert daemon.connect().ask("info")["threads"] == 1 and published(daemon) == ["b"]


def test_empty_variables_and_those_of_others_are_ignored(start):
    env = {"OPD_THREADS": "", "OPD_TCP": "", "OPD_TOKEN_FILE": "/absent", "OPD_VERSION": "1"}
    daemon = start(env=env | {"OPD_PORT": "tcp://127.0.0.1:1", "OPD_TRANSPORT": "ring"})
    assert not daemon.connect().ask("info").get("tcp")


@pytest.mark.parametrize(
    "setting",
    [
        "OPD_THREADS=0",
        "OPD_MAX_MEMORY=lots",
        "OPD_CPU_CAPABILITY=avx9",
        "OPD_ALLOW=all",
        "OPD_TCP=0",
        "OPD_TOKEN_FILE=absent OPD_TCP=0",
        "OPD_LOAD=./absent",
        "OPD_MODEL=m=absent",
    ],
)
def test_a_bad_variable_is_named(build, folder, setting):
    command = ["env", *setting.split(), build / "opd", "--socket", "s"]
    done = subprocess.run(
        command, env=bare_environment(), cwd=folder, capture_output=True, text=True, timeout=20
    )
    assert done.returncode in (1, 2) and setting.partition("=")[0] in done.stderr
    assert list(folder.iterdir()) == []


def test_private_daemons_inherit_no_settings(start, build, monkeypatch):
    monkeypatch.setenv("OPD_TCP", "0")  # which, with no token, would stop them
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "client/python/src"))
    assert not start().connect().ask("info").get("tcp")
    script = "import opd, sys; opd.start(daemon=sys.argv[1]).close()"
    subprocess.run([sys.executable, "-c", script, build / "opd"], check=True, timeout=60)
