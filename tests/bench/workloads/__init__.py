"""The rows of the kernels suite: what four models spend their time in, and general shapes."""

import torch
from torch.nn import functional

from . import rows
from .rows import DTYPES, Input, Workload

MILLION = 1 << 20
FLAT, SQUARE = Input((MILLION,)), Input((1024, 1024))

GENERAL = [
    *(rows.linear(1, width, width, dtype) for width in (512, 4096) for dtype in DTYPES),
    *(rows.dot(MILLION, dtype) for dtype in DTYPES),
    rows.mm(256, 256, 256),
    rows.mm(1024, 1024, 1024),
    rows.mm(128, 768, 3072),
    rows.linear(8, 1024, 1024),
    rows.linear(100, 1024, 1024),
    rows.bmm(16, 128, 64, 128),
    rows.softmax(2048, 1000),
    rows.layer_norm(2048, 1000),
    rows.on_one("exp", torch.exp, FLAT),
    rows.on_one("gelu", functional.gelu, FLAT),
    rows.on_two("add", "", FLAT, Input((MILLION,))),
    rows.on_two("add", "broadcast", SQUARE, Input((1024,))),
    rows.on_two("add", "transposed", SQUARE, Input((1024, 1024), then=torch.t)),
    *(rows.on_one("sum.dim_IntList", torch.sum, Input((2048, 1000)), [dim]) for dim in (0, 1)),
    rows.on_one("to.dtype", torch.Tensor.to, FLAT, torch.bfloat16),
    Workload(
        "contiguous 1024x1024 transposed fp32",
        "contiguous",
        torch.Tensor.contiguous,
        [Input((1024, 1024), then=torch.t)],
    ),
]

MINILM = [
    rows.embedding(1024, 30522, 384),
    *(
        rows.linear(m, k, n, bias=True)
        for m in (32, 1024)
        for k, n in [(384, 384), (384, 1536), (1536, 384)]
    ),
    rows.attention((1, 12, 32, 32), 32, kind="masked"),
    rows.attention((8, 12, 128, 32), 128, kind="masked"),
    *(rows.layer_norm(tokens, 384) for tokens in (32, 1024)),
    rows.on_one("gelu", functional.gelu, Input((32, 1536))),
]

GPT2 = [
    *(rows.addmm(m, k, n) for m in (1, 128) for k, n in [(768, 2304), (3072, 768)]),
    rows.linear(1, 768, 50257),
    rows.attention((1, 12, 512, 64), 512, kind="causal"),
    rows.attention((1, 12, 1, 64), 512),
    rows.on_one("gelu", functional.gelu, Input((128, 3072)), approximate="tanh"),
    rows.append((1, 12, 511, 64), "fp32"),
    rows.cache_update((1, 12, 1024, 64), 256, "fp32"),
    rows.softmax(1, 50257),
    rows.on_one("topk", torch.topk, Input((1, 50257)), 50),
]

LLAMA = [
    *(
        rows.linear(m, k, n, "bf16")
        for m in (1, 128)
        for k, n in [(576, 192), (576, 1536), (1536, 576)]
    ),
    rows.linear(1, 576, 49152, "bf16"),
    rows.attention((1, 9, 256, 64), 256, "bf16", "causal", groups=3),
    rows.attention((1, 9, 1, 64), 2048, "bf16", groups=3),
    *(rows.rms_norm(tokens, 576, "bf16") for tokens in (1, 128)),
    rows.on_one("silu", functional.silu, Input((128, 1536), "bf16")),
    rows.on_two("mul", "rotary", Input((1, 9, 128, 64), "bf16"), Input((128, 64), "bf16")),
]

RESNET = [
    row
    for last in (False, True)
    for row in [
        rows.conv((1, 3, 224, 224), 64, 7, 2, last=last),
        rows.conv((1, 64, 56, 56), 64, 3, last=last),
        rows.conv((1, 64, 56, 56), 256, 1, last=last),
        rows.conv((1, 128, 56, 56), 128, 3, 2, last=last),
        rows.conv((1, 512, 28, 28), 1024, 1, 2, last=last),
        rows.conv((8, 256, 14, 14), 256, 3, last=last),
        rows.conv((1, 512, 7, 7), 512, 3, last=last),
        rows.conv((1, 2048, 7, 7), 512, 1, last=last),
        rows.batch_norm((1, 256, 56, 56), last=last),
        rows.on_image(
            "max_pool2d", torch.max_pool2d, (1, 64, 112, 112), [3, 3], [2, 2], [1, 1], last=last
        ),
        rows.on_image(
            "adaptive_avg_pool2d",
            torch._C._nn.adaptive_avg_pool2d,
            (8, 2048, 7, 7),
            [1, 1],
            last=last,
        ),
    ]
] + [rows.on_one("relu", torch.relu, Input((1, 256, 56, 56)))]

AWKWARD = [
    *(rows.mm(197, 771, 1001, transposed=letters) for letters in ("NN", "NT", "TN", "TT")),
    rows.mm(131, 259, 193, "fp16"),
    rows.linear(3, 1001, 777, bias=True),
    rows.mm(2049, 17, 1023),
    rows.attention((3, 5, 77, 40), 201, kind="masked"),
    *(rows.conv((2, 19, 37, 41), 45, 3, last=last) for last in (False, True)),
    *(rows.conv((1, 144, 56, 56), 144, 3, last=last, groups=144) for last in (False, True)),
    rows.softmax(10007, 13),
    rows.softmax(1001, 333, 0),
    rows.layer_norm(777, 129),
    rows.on_one("topk", torch.topk, Input((4099, 60)), 4),
]

GROUPS = {
    "General": GENERAL,
    "MiniLM": MINILM,
    "GPT-2": GPT2,
    "Llama": LLAMA,
    "ResNet-50": RESNET,
    "Awkward": AWKWARD,
}
