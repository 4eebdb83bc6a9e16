"""The package as a user meets it: installed, and in its manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, PACKAGE)
    return next(folder.glob("opd-*-py3-none-any.whl"))


def git_url(folder):
    """Of a new repository, so that what is tested is the working tree."""
    shutil.copytree(PACKAGE, folder / "repo/client/python", ignore=shutil.ignore_patterns("*.pyc"))
    git = ["git", "-C", folder / "repo", "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for words in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]:
        run(*git, *words)
    return f"git+file://{folder}/repo#subdirectory=client/python"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_its_example_outside_the_checkout(c, folder, source):
    site = folder / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source(folder))
    assert (site / "opd/py.typed").exists()
    example = shutil.copy(PACKAGE / "example.py", folder)
    output = run(sys.executable, example, cwd=folder, env=os.environ | {"PYTHONPATH": str(site)})
    assert "[1.5 1.5]]" in output and "[2., 2., 2.]]" in output


def test_the_manuals_examples_run(c):
    page = (PACKAGE.parents[1] / "docs/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert blocks
    run(sys.executable, "-c", "\n".join(blocks))
