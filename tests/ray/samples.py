"""Texts to embed, and a small stand-in for MiniLM that takes no PyTorch and no download."""

import json
import os
import random
import string
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

_WORDS = ["a", "cat", "sleeps", "on", "the", "sofa", "rates", "rose", "again", "café", "東京"]
_random = random.Random(0)
TEXTS: list[str | None] = [
    "",
    None,
    " \t\r\n",
    "007",
    "Naïve café-goers in İstanbul paid $3.50 (≈€3)…",
    "ΟΔΟΣ, Москва, 東京タワー, 한국어, e\u0301, \0 and 🙂",
    "x" * 100_000,
    "Interest rates rose again. " * 40_000,
    *(" ".join(_random.choices(_WORDS, k=_random.randrange(1, 70))) for _ in range(88)),
]

_WIDTH = 128
_VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    *"東京",
    *(prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase),
]
_PROGRAM = """program(Tensor input_ids, Tensor attention_mask) -> Tensor
  %table = weight "table"
  %mix = weight "mix"
  %length = size %input_ids, 1
  %fits = le %length, 512
  guard %fits, True, "input_ids.shape[1] must be at most 512"
  %tokens = call aten::embedding(%table, %input_ids)
  %mixed = call aten::linear(%tokens, %mix)
  %bent = call aten::gelu(%mixed)
  %mask = call aten::unsqueeze(%attention_mask, -1)
  %kept = call aten::mul.Tensor(%bent, %mask)
  %sum = call aten::sum.dim_IntList(%kept, [1])
  return %sum
"""


def write_model(path: Path, seed: int = 0) -> Path:
    text, code = path.with_suffix(".txt"), path.with_suffix(".pb")
    text.write_text(_PROGRAM)
    opctl = Path(os.environ["OPD_DAEMON"]).with_name("opctl")
    subprocess.run([opctl, "asm", text, "-o", code], check=True)
    generator = np.random.default_rng(seed)
    tensors: dict[str, Any] = {
        "opd.program": np.frombuffer(code.read_bytes(), np.uint8),
        "table": generator.standard_normal((len(_VOCABULARY), _WIDTH), np.float32),
        "mix": generator.standard_normal((_WIDTH, _WIDTH), np.float32),
    }
    save_file(tensors, path)
    return path


def write_tokenizer(path: Path) -> Path:
    ids = {token: number for number, token in enumerate(_VOCABULARY)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": True,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    path.write_text(json.dumps(tokenizer))
    return path
