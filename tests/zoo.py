"""Four real models from Hugging Face, as modules that take tensors and return tensors.

    model = MODELS["minilm"]()
    torch.export.export(model, model.example(), dynamic_shapes=model.dynamic_shapes())

An example's default sizes all differ and exceed 1, so that tracing takes none for a constant.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import Dim

BATCH = Dim("batch", max=1024)


class Model(torch.nn.Module):  # type: ignore[misc]
    """Ready for inference: in evaluation mode, with no weight that needs a gradient."""

    def __init__(self, repository: str, loader: Any, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        transformers.logging.disable_progress_bar()
        self.repository, self.dtype = repository, dtype
        self.inner = loader.from_pretrained(repository, dtype=dtype)
        self.eval().requires_grad_(False)

    def example(self, batch: int = 2) -> tuple[Tensor, ...]:
        """Random arguments."""
        raise NotImplementedError

    def dynamic_shapes(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.repository)


class Embedder(Model):
    """Sentences to vectors of length 1: the mean over the tokens that aren't padding."""

    def __init__(self, repository: str) -> None:
        super().__init__(repository, transformers.AutoModel)
        self.inner.pooler = None

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.inner(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        mean = (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)

    def example(self, batch: int = 2, tokens: int = 16) -> tuple[Tensor, ...]:
        """Each sentence has one more token of padding than the one before."""
        lengths = (tokens - torch.arange(batch)).clamp(min=1)
        mask = (torch.arange(tokens) < lengths[:, None]).long()
        return torch.randint(self.inner.config.vocab_size, (batch, tokens)) * mask, mask

    def dynamic_shapes(self) -> tuple[Any, ...]:
        sizes = {0: BATCH, 1: Dim("tokens", max=self.inner.config.max_position_embeddings)}
        return sizes, sizes


class Decoder(Model):
    """(input_ids, *cache) to (the last token's logits, *cache), for a prompt or for one token.

    The cache is each layer's keys and then its values, as [batch, heads, past tokens, width].
    """

    def __init__(self, repository: str, dtype: torch.dtype) -> None:
        super().__init__(repository, transformers.AutoModelForCausalLM, dtype)

    def forward(self, input_ids: Tensor, *cache: Tensor) -> tuple[Tensor, ...]:
        past = transformers.DynamicCache(config=self.inner.config)
        # The cache's own ways to be filled all copy.
        for layer, keys, values in zip(past.layers, cache[::2], cache[1::2], strict=True):
            layer.keys, layer.values, layer.is_initialized = keys, values, True
        logits = self.inner(input_ids, cache=past, logits_to_keep=1).logits
        return logits[:, -1], *(t for layer in past.layers for t in (layer.keys, layer.values))

    def empty_cache(self, batch: int = 1) -> tuple[Tensor, ...]:
        return self.example(batch, past=0)[1:]

    def example(self, batch: int = 2, tokens: int = 3, past: int = 5) -> tuple[Tensor, ...]:
        config = self.inner.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        shape = batch, heads, past, config.hidden_size // config.num_attention_heads
        cache = (torch.randn(shape, dtype=self.dtype) for _ in range(2 * config.num_hidden_layers))
        return torch.randint(config.vocab_size, (batch, tokens)), *cache

    def dynamic_shapes(self) -> tuple[Any, ...]:
        config = self.inner.config
        tokens = Dim("tokens", max=config.max_position_embeddings)
        past = Dim("past", min=0, max=config.max_position_embeddings)
        return {0: BATCH, 1: tokens}, ({0: BATCH, 2: past},) * (2 * config.num_hidden_layers)


class Classifier(Model):
    """Images to the logits of their classes."""

    def __init__(self, repository: str) -> None:
        super().__init__(repository, transformers.AutoModelForImageClassification)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.inner(pixels).logits

    def example(self, batch: int = 2) -> tuple[Tensor, ...]:
        return (torch.randn(batch, 3, 224, 224),)

    def dynamic_shapes(self) -> tuple[Any, ...]:
        return ({0: BATCH},)


MODELS: dict[str, Callable[[], Any]] = {
    "minilm": lambda: Embedder("sentence-transformers/all-MiniLM-L6-v2"),
    "distilgpt2": lambda: Decoder("distilbert/distilgpt2", torch.float32),
    "smollm2": lambda: Decoder("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    "resnet50": lambda: Classifier("microsoft/resnet-50"),
}


def greedy(step: Callable[..., Any], prompt: Tensor, cache: Any, count: int) -> Iterator[list[int]]:
    """Yields the likeliest next token of each row, `count` times.

    `step` is called as a Decoder is. Only its logits are read, through DLPack, so the cache
    stays wherever `step` keeps it.
    """
    input_ids = prompt
    for _ in range(count):
        logits, *cache = step(input_ids, *cache)
        input_ids = torch.from_dlpack(logits).argmax(-1, keepdim=True)
        yield input_ids[:, 0].tolist()
