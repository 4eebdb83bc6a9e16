"""Attention.

Operands hold no NaN or infinity: how far PyTorch spreads those depends on its block sizes.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from conformance.draw import Draw, Shape
from conformance.hint import Arguments, accumulated
from conformance.tensor import HALVES, DType, Tensor, is_float


def operand(draw: Draw, shape: Shape, *, general: bool) -> Tensor:
    """PyTorch's fused kernel misreads rows that are not contiguous, so it gets none."""
    if len(shape) > 2 and draw.chance(0.4):  # as models make them
        swapped = [*shape[:-3], shape[-2], shape[-3], shape[-1]]
        elements = draw.elements(math.prod(shape), draw.dtype).values
        return Tensor.of(elements.reshape(swapped), draw.dtype).movedim(-2, -3)
    tensor = draw.tensor(shape)
    return tensor if general or tensor.strides[-1] == 1 else tensor.contiguous()


def mask(draw: Draw, shape: Shape, *, bools: bool) -> Tensor:
    """Hides keys at random, or the last ones, or those after each query."""
    hidden = draw.tensor(shape, DType.bool)
    if draw.chance(0.6):
        later = np.arange(shape[-2])[:, None] * draw.randint(0, 1)
        after = np.arange(shape[-1]) > later + draw.randint(-2, shape[-1])
        hidden = Tensor.of(after, DType.bool).view(shape, [0] * (len(shape) - 2) + [shape[-1], 1])
    if bools and draw.chance(0.5):
        return hidden if draw.chance(0.2) else hidden.holding(~hidden.values)
    narrow = draw.dtype in HALVES and draw.chance(0.3)
    bias = draw.tensor(shape, DType.float32 if narrow else draw.dtype)
    if not is_float(bias.dtype) or draw.chance(0.3):
        return bias
    return bias.holding(np.where(hidden.values, -math.inf, bias.values * draw.randint(0, 1)))


def attention(*, general: bool) -> Callable[[Draw], Arguments]:
    def arguments(draw: Draw) -> Arguments:
        draw.special = False
        queries, keys, depth = (max(draw.length(most), 1) for most in (300, 600, 130))
        if draw.scale != "small" and draw.chance(0.4):
            queries, keys = draw.randint(1, 4), draw.randint(400, 2500)
        elif draw.scale == "large" and draw.chance(0.4):
            queries, keys = draw.randint(500, 800), draw.randint(500, 1300)
        shared, group = draw.randint(1, 2), draw.choice([1, 1, 2, 3])
        batch = [draw.randint(1, 2) for _ in range(draw.choice([0, 1, 1, 1, 2]) if general else 1)]
        differs = general and is_float(draw.dtype) and draw.chance(0.2)
        width = draw.length(130) if differs else depth
        heads = [*batch, shared * group]
        key_heads = value_heads = [*batch, shared]
        if general and draw.chance(0.2):
            key_heads, value_heads = draw.broadcastable(key_heads), draw.broadcastable(value_heads)
        scores = [1 if draw.chance(0.3) else n for n in [*heads, queries]] + [keys]
        scores = scores[-2:] if draw.chance(0.3) else scores
        masked = draw.chance(0.5)
        return {
            "query": operand(draw, [*heads, queries, depth], general=general),
            "key": operand(draw, [*key_heads, keys, depth], general=general),
            "value": operand(draw, [*value_heads, keys, width], general=general),
            "attn_mask": mask(draw, scores, bools=general) if masked else None,
            "dropout_p": 0.0,
            "is_causal": draw.chance(0.1 if masked else 0.5),
            "scale": draw.choice([None, None, 0.05, 0.25]),
            "enable_gqa": group > 1 or draw.chance(0.2),
        }

    return arguments


ROWS = {
    "_scaled_dot_product_flash_attention_for_cpu": replace(
        accumulated(attention(general=False)), unchecked=("query", "key", "value")
    ),
    "scaled_dot_product_attention": replace(
        accumulated(attention(general=True)), unchecked=("query", "value", "dropout_p")
    ),
}
