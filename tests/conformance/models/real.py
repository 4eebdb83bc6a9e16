"""The real models of zoo.py, exported once and run at sizes other than their examples'."""

from pathlib import Path
from typing import Any

import torch

import opd
import zoo

from .sentences import compare_examples
from .support import agree, as_torch, exported


def load(client: opd.Client, folder: Path, name: str) -> tuple[Any, opd.Program]:
    model = zoo.MODELS[name]()
    shapes = model.dynamic_shapes()
    program = exported(client, folder, model, *model.example(), dynamic_shapes=shapes)
    held = sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()])
    assert client.programs()[0]["weight_bytes"] <= 1.01 * held, "tied weights are stored once"
    return model, program


def text_of(step: Any, model: Any, prompt: torch.Tensor, count: int) -> str:
    tokens = [row[0] for row in zoo.greedy(step, prompt, model.empty_cache(), count)]
    return str(model.tokenizer().decode(tokens))


def check_smollm2(client: opd.Client, folder: Path) -> None:
    model, program = load(client, folder, "smollm2")
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = model.tokenizer().apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt"
    )["input_ids"]
    text = text_of(program, model, prompt, 7)
    assert text == text_of(model, model, prompt, 7), text
    assert "Paris" in text, text

    # Two bfloat16 runs round differently, so each is measured by its distance from float32.
    args = prompt.view(-1)[:24].view(3, 8), *model.empty_cache(3)
    ours, eager = as_torch(program(*args)[0]), model(*args)[0]
    exact = model.float()(args[0], *(cache.float() for cache in args[1:]))[0]
    errors = (ours - exact).norm(), (eager - exact).norm()
    assert ours.dtype == torch.bfloat16
    assert errors[0] <= 1.5 * errors[1], errors


def check_distilgpt2(client: opd.Client, folder: Path) -> None:
    model, program = load(client, folder, "distilgpt2")

    def step(*args: Any) -> Any:
        results = program(*args)
        assert all(isinstance(each, opd.Tensor) for each in results), "the cache is handles"
        return results

    prompt = model.tokenizer()("The meaning of life is", return_tensors="pt")["input_ids"]
    text = text_of(step, model, prompt, 20)
    assert text == text_of(model, model, prompt, 20), text
    agree(program, model, *model.example(batch=3, tokens=7, past=4), tolerance=1e-3)


def check_resnet50(client: opd.Client, folder: Path) -> None:
    model, program = load(client, folder, "resnet50")
    for batch in 1, 3:
        agree(program, model, *model.example(batch), tolerance=1e-3)


def check_minilm(client: opd.Client, folder: Path) -> None:
    model, program = load(client, folder, "minilm")
    sentences = ["A cat sits on the mat.", "Stocks fell.", "There is a kitten lying on the rug."]
    batch = model.tokenizer()(sentences, padding=True, return_tensors="pt")
    agree(program, model, batch["input_ids"], batch["attention_mask"])
    for sizes in (1, 1), (1, 200), (8, 33):
        agree(program, model, *model.example(*sizes))
    client.publish("minilm", folder / "model.safetensors")
    compare_examples(model, client.socket)
