"""Writes MiniLM's model file, its tokenizer, and PyTorch's embeddings of the texts, to a folder."""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from samples import TEXTS

import opd
import zoo


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    model = zoo.MODELS["minilm"]()
    with opd.start() as client:
        path, shapes = folder / "model.safetensors", model.dynamic_shapes()
        opd.export(model, model.example(), path, dynamic_shapes=shapes, client=client)
    shutil.copyfile(hf_hub_download(model.repository, "tokenizer.json"), folder / "tokenizer.json")
    tokenizer = model.tokenizer()
    rows = (tokenizer(text or "", truncation=True, return_tensors="pt") for text in TEXTS)
    eager = [model(row["input_ids"], row["attention_mask"]).numpy() for row in rows]
    np.save(folder / "eager.npy", np.concatenate(eager))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
