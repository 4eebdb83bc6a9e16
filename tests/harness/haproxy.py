"""A real HAProxy on loopback, with a file of docker/."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

CONFIGS = Path(__file__).parents[2] / "docker"
NAME = "opd.test"


def make_certificate(folder: Path, stem: str) -> Path:
    """Returns a file with the certificate. HAProxy finds the key beside it."""
    path = folder / f"{stem}.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    names = f"-subj /CN={NAME} -addext subjectAltName=DNS:{NAME}"
    command = [
        "openssl",
        *options.split(),
        *names.split(),
        "-out",
        str(path),
        "-keyout",
        f"{path}.key",
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return path


@contextlib.contextmanager
def haproxy(config: Path | str, listens_at: str, **variables: object) -> Iterator[int]:
    """Gives its port. Its socket is made here, so it takes connections at once."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        variables[listens_at] = f"fd@{listener.fileno()}"
        process = subprocess.Popen(
            ["haproxy", "-db", "-n", "64", "-f", CONFIGS / config],
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            pass_fds=[listener.fileno()],
        )
    try:
        yield port
    finally:
        process.kill()
        process.wait()
