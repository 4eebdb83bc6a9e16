"""Just enough of a container engine to run the image as a Compose service or a pod's container.

`buildah run` gives neither a read-only root nor, without an OCI runtime, a pid namespace, so this
takes the image's files and settings from buildah, and the namespaces from unshare.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 60


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, timeout=PATIENCE).strip()


def buildah(*words: str) -> str:
    return output(*os.environ["OPD_BUILDAH"].split(), *words)


def until(ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not ready():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False


class Image:
    def __init__(self, name: str) -> None:
        inspected = json.loads(buildah("inspect", "--type", "image", name))
        self.config = inspected["Docker"]["config"]
        self.container = buildah("from", "--pull-never", name)
        self.root = Path(buildah("mount", self.container))
        self.size = int(output("du", "--summarize", "--block-size=1", self.root).split()[0])


class Container:
    """Runs `command` as pid 1, on a read-only root."""

    def __init__(
        self,
        image: Image,
        command: Sequence[str],
        mounts: Sequence[Mount],
        *,
        network: bool = False,
        user: str | None = None,
        env: Sequence[str] = (),
    ) -> None:
        uid, gid = (user or image.config["User"]).split(":")
        self.identity = ["--setuid", uid, "--setgid", gid]
        self.env = ["env", "-i", *image.config["Env"], *env]
        root = str(image.root)
        (image.root / "proc").mkdir(exist_ok=True)
        steps = [["mount", "-o", "bind,ro", root, root], ["mount", "-tproc", "-", f"{root}/proc"]]
        for mount in mounts:
            target = Path(root + mount.target)
            target.parent.mkdir(parents=True, exist_ok=True)
            if mount.source.is_dir():
                target.mkdir(exist_ok=True)
            else:
                target.touch()
            options = "bind,ro" if mount.read_only else "bind"
            steps.append(["mount", "-o", options, str(mount.source), str(target)])
        steps.append(["exec", *self.as_user("unshare", "--root", root), *command])
        namespaces = ["--mount", "--pid", "--fork", *([] if network else ["--net"])]
        self.process = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-ec", "\n".join(map(shlex.join, steps))],
            stdout=subprocess.PIPE,
            text=True,
        )

    def as_user(self, tool: str, *options: str) -> list[str]:
        return [*self.env, shutil.which(tool) or tool, *options, *self.identity]

    @property
    def pid(self) -> int:
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        until(lambda: self.process.poll() is not None or children.read_text())
        assert self.process.poll() is None, f"exited with {self.process.returncode}"
        pid = int(children.read_text())
        until(lambda: Path(f"/proc/{pid}/comm").read_text().startswith("op"))
        return pid

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        enter = self.as_user("nsenter", f"--target={self.pid}", "-m", "-p", "-n", "--root", "--wd")
        return subprocess.run([*enter, *command], capture_output=True, text=True, timeout=PATIENCE)

    def await_probe(self, command: Sequence[str]) -> None:
        until(lambda: self.run(*command).returncode == 0)

    def wait(self) -> tuple[int, str]:
        text, _ = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode, text

    def stop(self) -> tuple[int, str]:
        os.kill(self.pid, signal.SIGTERM)
        return self.wait()
