"""What `opd.ray` runs on each node, here without Ray. `./dev ray` tests the rest."""

import os
import signal
import subprocess

import pytest

import opd
from harness import build_folder
from opd._keeper import Content, Keeper


def write(path, number):
    """The daemon takes a program's bytes as it does a model file's."""
    text = path.with_suffix(".txt")
    text.write_text(f"program() -> int\n  return {number}\n")
    subprocess.run([build_folder() / "opctl", "asm", text, "-o", path], check=True)
    return Content.of(path)


def answers(keeper):
    with opd.connect(keeper.socket()) as client:
        return sorted(client.program(about["name"])() for about in client.programs())


@pytest.fixture
def keeper():
    keeper = Keeper(0.5, [], None)
    yield keeper
    keeper._client.close()


def test_a_model_is_read_once_for_each_daemon(keeper, folder):
    content, reads = write(folder / "model", 1), []

    def fetch():
        reads.append(content.read())
        return reads[-1]

    keeper.publish(content, fetch)
    keeper.publish(content, fetch)
    assert (len(reads), answers(keeper)) == (1, [1])
    os.kill(keeper._client.pid, signal.SIGKILL)
    keeper.publish(content, fetch)
    assert (len(reads), answers(keeper)) == (2, [1])
    assert keeper._client.info()["threads"] == 1


def test_a_changed_file_is_refused_and_its_new_content_takes_the_old_ones_place(keeper, folder):
    old, twin = write(folder / "model", 1), write(folder / "twin", 1)
    for content in old, twin:
        keeper.publish(content, content.read)
    assert answers(keeper) == [1]
    new = write(folder / "model", 2000)
    with pytest.raises(opd.FailedPrecondition, match="make a new Model"):
        keeper.publish(old, old.read)
    keeper.publish(new, new.read)
    assert answers(keeper) == [1, 2000]
    twin = write(folder / "twin", 2000)
    keeper.publish(twin, twin.read)
    assert answers(keeper) == [2000]
    (folder / "model").unlink()
    with pytest.raises(opd.NotFound, match=r"cannot read .*/model on "):
        keeper.publish(new, new.read)
