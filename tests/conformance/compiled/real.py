"""The real models of zoo.py."""

# mypy: disable-error-code="untyped-decorator"
from typing import Any

import torch

import opd
import zoo

from .rig import check, compiled, is_shared, requests, same


def settled(model: Any, fast: Any, *inputs: Any) -> Any:
    """The result of a call that takes one round trip, with every weight shared."""
    for _ in range(2):  # the second moves any weight that had other users
        fast(*inputs)
    with requests() as methods:
        result = fast(*inputs)
    assert methods == ["call"], methods
    assert all(map(is_shared, model.parameters()))
    return result


def prompt_for(model: Any) -> Any:
    text = "The capital of France is Paris, and the capital of Italy is"
    return model.tokenizer()(text, return_tensors="pt")["input_ids"]


@check
@torch.no_grad()
def minilm(c: opd.Client) -> None:
    model = zoo.MODELS["minilm"]()
    fast = compiled(model, dynamic=True)
    for inputs in model.example(), model.example(3, 40):
        same(settled(model, fast, *inputs), model(*inputs))


@check
@torch.no_grad()
def resnet50(c: opd.Client) -> None:
    model = zoo.MODELS["resnet50"]()
    inputs = model.example()
    same(settled(model, compiled(model), *inputs), model(*inputs), rtol=0, atol=1e-3)


@check
@torch.no_grad()
def distilgpt2(c: opd.Client) -> None:
    model = zoo.MODELS["distilgpt2"]()
    fast, prompt, cache = compiled(model), prompt_for(model), model.empty_cache()
    same(settled(model, fast, prompt, *cache), model(prompt, *cache), rtol=0, atol=1e-3)
    ours, eager = (list(zoo.greedy(step, prompt, cache, 20)) for step in (fast, model))
    assert ours == eager, (ours, eager)


@check
@torch.no_grad()
def smollm2(c: opd.Client) -> None:
    """Two bfloat16 runs round differently, so each is measured by its distance from float32."""
    model = zoo.MODELS["smollm2"]()
    prompt, cache = prompt_for(model), model.empty_cache()
    ours, eager = settled(model, compiled(model), prompt, *cache)[0], model(prompt, *cache)[0]
    exact = model.float()(prompt, *(each.float() for each in cache))[0]
    errors = (ours - exact).norm(), (eager - exact).norm()
    assert ours.argmax() == eager.argmax() and errors[0] <= 1.5 * errors[1], errors
