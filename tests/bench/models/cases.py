"""The models at each size, and the files that are prepared for them."""

import functools
import hashlib
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import zoo

THREADS = 2
PAST = 128
ROOT = Path(__file__).parents[3]
PREPARED = ROOT / ".dev/models"
# Of the largest element of eager's answer.
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 5e-2}

Call = Callable[[], Tensor]
"""Runs a model on a case's inputs, and gives its first result in this process's memory."""


@functools.lru_cache(maxsize=1)
def load(name: str) -> Any:
    return zoo.MODELS[name]()


@dataclass
class Case:
    name: str
    batch: int
    sizes: dict[str, int] = field(default_factory=dict)

    @property
    def row(self) -> str:
        return f"{self.name} {'x'.join(map(str, [self.batch, *self.sizes.values()]))}"

    @property
    def model(self) -> Any:
        return load(self.name)

    def inputs(self) -> tuple[Tensor, ...]:
        """A decoder gets one token in each row, and the cache that a prompt has left."""
        torch.manual_seed(0)
        if not isinstance(self.model, zoo.Decoder):
            return tuple(self.model.example(self.batch, **self.sizes))
        _, *cache = self.model(*self.model.example(1, tokens=PAST, past=0))
        input_ids, *_ = self.model.example(self.batch, tokens=1, past=0)
        return input_ids, *(tensor.repeat(self.batch, 1, 1, 1) for tensor in cache)


CASES = [
    Case("minilm", 1, {"tokens": 32}),
    Case("minilm", 8, {"tokens": 128}),
    *(Case(name, batch) for name in ("distilgpt2", "smollm2", "resnet50") for batch in (1, 8)),
]


def first(results: Any) -> Any:
    return results[0] if isinstance(results, tuple | list) else results


def check(who: str, got: Tensor, want: Tensor) -> None:
    most = TOLERANCES[want.dtype] * want.abs().max()
    if got.shape != want.shape or not (got.float() - want).abs().max() <= most:
        raise RuntimeError(f"{who} gave a wrong answer")


def prepared(name: str, sources: list[str], make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. It is kept until one of the texts in `sources` changes."""
    folder = PREPARED / name.replace(" ", "-")
    path = folder / (hashlib.sha256(repr(sources).encode()).hexdigest()[:16] + folder.suffix)
    if not path.exists():
        print(f"bench: preparing {folder.relative_to(ROOT)}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=PREPARED) as scratch:
            make(draft := Path(scratch, path.name))
            for stale in folder.iterdir():
                stale.unlink()
            draft.rename(path)
    return path
