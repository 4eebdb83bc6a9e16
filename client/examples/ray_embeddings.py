"""Embeds texts on a Ray cluster, with Ray Data and an export of MiniLM. It needs no PyTorch.

    python ray_embeddings.py minilm.safetensors tokenizer.json texts.parquet embeddings/

The input has a column "text". The output is Parquet too, with the same rows in no particular
order, and a column "embedding".
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ray
from tokenizers import Tokenizer, Truncation

import opd.ray

MOST_TOKENS = 512
# A text is padded to a multiple of this, whatever else is in its batch. And a product of this
# many rows is summed in the same order as any larger one. So batching changes no bit of a result.
TOKEN_STEP = 32

Batch = dict[str, Any]


class Embed:
    def __init__(self, model: Callable[..., Any], tokenizer_json: str) -> None:
        self.model = model
        self.tokenizer = Tokenizer.from_str(tokenizer_json).compile()

    def tokens(self, text: str | None) -> list[int]:
        cut = Truncation(MOST_TOKENS)
        return list(self.tokenizer.encode(text or "", padding=None, truncation=cut).ids)

    def __call__(self, batch: Batch) -> Batch:
        rows = [self.tokens(text) for text in batch["text"]]
        by_width = defaultdict(list)
        for index, row in enumerate(rows):
            by_width[len(row) + -len(row) % TOKEN_STEP].append(index)
        embeddings: dict[int, Any] = {}
        for width, indices in by_width.items():
            mask = np.arange(width) < np.array([[len(rows[index])] for index in indices])
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([rows[index] for index in indices])
            embeddings.update(zip(indices, self.model(ids, mask.astype(np.int64)), strict=True))
        return batch | {"embedding": np.stack([embeddings[index] for index in range(len(rows))])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path, help="sent to the nodes through the object store")
    parser.add_argument("tokenizer", type=Path, help="the model's tokenizer.json")
    parser.add_argument("texts", help="a Parquet file or folder that every node can read")
    parser.add_argument("output", help="a folder that every node can write")
    parser.add_argument("--workers", type=int, default=2, help="each reserves one CPU")
    options = parser.parse_args()

    ray.init()
    model = opd.ray.Model(options.model.read_bytes())
    texts = ray.data.read_parquet(options.texts)
    texts.repartition(4 * options.workers).map_batches(
        Embed,
        fn_constructor_args=(model, options.tokenizer.read_text("utf-8")),
        batch_size=32,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=options.workers),
    ).write_parquet(options.output)


if __name__ == "__main__":
    main()
