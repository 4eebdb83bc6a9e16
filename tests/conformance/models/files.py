"""What `opd.export` stores, what it refuses, and what it leaves behind."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file
from torch import Tensor, nn, randn

import opd
from opd.torch._text import Text

from .support import Of, agree, exported, refused


def check_shared_memory_is_stored_once(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, ids: Tensor) -> Any:
        x = self.head(self.embed(ids)) @ self.flipped.T * torch.tensor([1.0, 2, 3, 4])
        return x * self.plain + self.hidden + self.left[:4] + self.right[:4], self.wide + self.none

    embed, head, line = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False), randn(100)
    head.weight = embed.weight
    views = {"flipped": embed.weight.detach().T, "left": line[10:18], "right": line[12:20]}
    odd = {"unused": randn(50), "wide": randn(1).expand(30), "none": randn(0, 1)}
    model = Of(forward, embed=embed, head=head, **views, **odd)
    model.plain = randn(4)
    model.register_buffer("hidden", randn(4), persistent=False)
    agree(exported(client, folder, model, torch.tensor([1, 2])), model, torch.tensor([5, 0]))
    stored = load_file(folder / "model.safetensors")
    del stored["opd.program"]
    assert sorted(each.numel() for each in stored.values()) == [0, 1, 4, 4, 4, 10, 24], stored


def check_names_of_weights_stay_text(client: opd.Client, folder: Path) -> None:
    odd = "a, # @ é %x"
    model = Of(
        lambda self, x: x * self.opd["program"] + self.opd[odd],
        opd=nn.ParameterDict({"program": randn(2), odd: randn(2)}),
    )
    agree(exported(client, folder, model, randn(2)), model, randn(2))
    assert f"opd.{odd}" in load_file(folder / "model.safetensors")

    text, words = Text(), 'a" @ \\ \r\n  return é'  # more than PyTorch's own tracing can take
    text.source = words
    assert client.load(text.finish(["str"], [text.compute("const", words, name=words)]))() == words


def check_a_refusal_leaves_the_old_file(client: opd.Client, folder: Path) -> None:
    def forward(self: Any, x: Tensor) -> Any:
        return x.lgamma()

    path, good, args = folder / "model.safetensors", nn.Linear(2, 2), (randn(2, 2),)
    opd.export(good, args, path, client=client)
    (folder / "plain").touch()
    assert path.stat().st_mode == (folder / "plain").stat().st_mode
    (folder / "plain").unlink()
    path.chmod(0o640)
    before = path.read_bytes()
    for model, kind, words in [
        (Of(forward), opd.Unimplemented, ["aten::lgamma (files.py:"]),
        (Of(lambda self, x: (x * 1j).abs()), opd.Unimplemented, ["complex64"]),
        (nn.BatchNorm1d(2), opd.InvalidArgument, ["read-only", "model.eval()"]),
    ]:
        with refused(kind, *words):
            opd.export(model, args, path, client=client)
    with refused(opd.InvalidArgument, "must be a tuple"):
        opd.export(good, args[0], path, client=client)
    with refused(opd.InvalidArgument, "there is no folder"):
        opd.export(good, args, folder / "missing" / "model", client=client)
    with refused(opd.InvalidArgument, "not a regular file"):
        opd.export(good, args, folder, client=client)
    assert list(folder.iterdir()) == [path]
    assert path.read_bytes() == before

    opd.export(nn.Linear(2, 3), args, path, client=client)
    assert path.read_bytes() != before
    assert path.stat().st_mode & 0o777 == 0o640


def check_export_finds_a_daemon(client: opd.Client, folder: Path) -> None:
    model, path, missing = nn.Linear(2, 2), folder / "model", str(folder / "missing")
    daemon = str(Path(f"/proc/{client.pid}/exe").readlink())
    for socket, program in (client.socket, missing), (missing, daemon):
        with mock.patch.dict(os.environ, OPD_SOCKET=socket, OPD_DAEMON=program):
            opd.export(model, (randn(2),), path)
        agree(client.load(path), model, randn(2))
        path.unlink()


def check_importing_opd_imports_no_torch(client: opd.Client, folder: Path) -> None:
    code = "import sys; from opd import *; assert export and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
