"""The examples that take text to similarities in Node.js and Go, beside PyTorch's own answer."""

import os
import subprocess
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download

from ..cases import MismatchError

CLIENTS = Path(__file__).parents[3] / "client"
EXAMPLES = {
    "Node.js": ["node", str(CLIENTS / "node/examples/similarity.mjs")],
    "Go": ["go", "-C", str(CLIENTS / "go"), "run", "./example/similarity"],
}
TOLERANCE = 1e-4  # they print four decimals
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The KITTEN naps—doesn't it?!",
    "Naïve café-goers in İstanbul paid $3.50 (≈€3) for crème brûlée…",
    "ΟΔΟΣ, Москва, 東京タワー and 한국어",
    "tabs\tand\r\nlines,\u00a0soft\u00adhyphens, e\u0301 and 🙂",
    "Unaffordable antidisestablishmentarianism is [MASK], not [mask]: " + "x" * 101,
    "",
]
TOO_LONG = ["Interest rates rose again. " * 120, "Rates rose."]


def similarities(model: Any, sentences: list[str]) -> torch.Tensor:
    tokens = model.tokenizer()(sentences, padding=True, truncation=True, return_tensors="pt")
    embeddings = model(tokens["input_ids"], tokens["attention_mask"])
    return embeddings @ embeddings.T


def compare_examples(model: Any, socket: str) -> None:
    """The daemon at `socket` has the export of `model`, published as minilm."""
    vocabulary = hf_hub_download(model.repository, "vocab.txt")
    environment = {**os.environ, "OPD_SOCKET": socket}
    for sentences in SENTENCES, TOO_LONG:
        want = similarities(model, sentences)
        for language, command in EXAMPLES.items():
            words = [*command, vocabulary, *sentences]
            done = subprocess.run(words, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise MismatchError(f"the {language} example failed: {done.stderr}")
            rows = [line.partition('"')[0].split() for line in done.stdout.splitlines()]
            got = torch.tensor([[float(number) for number in row] for row in rows])
            if got.shape != want.shape or not (got - want).abs().max() <= TOLERANCE:
                raise MismatchError(f"the {language} example gave\n{got}\nand PyTorch\n{want}")
