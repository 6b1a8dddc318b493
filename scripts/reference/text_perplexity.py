"""A checkpoint's perplexity in transformers, on the windows that `weft perplexity` uses."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, PreTrainedModel


def windows_of(text: Path, model: Path, window: int) -> list[list[int]]:
    """For a tokenizer that adds no BOS."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    if tokenizer.encode("").ids:
        raise ValueError(f"the tokenizer of {model} adds special tokens")
    ids = tokenizer.encode(text.read_text(encoding="utf-8")).ids
    return [ids[begin : begin + window] for begin in range(0, len(ids) - 1, window)]


def perplexity(folder: Path, windows: Sequence[Sequence[int]]) -> float:
    """In float32. compressed-tensors quantizes the activations where the checkpoint says so."""
    model, loading = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    if any(loading.values()):
        raise ValueError(f"transformers does not load {folder} as it is: {loading}")
    return perplexity_of_model(model, windows)


def perplexity_of_model(model: PreTrainedModel, windows: Sequence[Sequence[int]]) -> float:
    loss = 0.0
    with torch.no_grad():
        for window in windows:
            ids = torch.tensor(window)
            logits = model(ids[None, :-1]).logits[0]
            loss += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum").item()
    return math.exp(loss / sum(len(window) - 1 for window in windows))
