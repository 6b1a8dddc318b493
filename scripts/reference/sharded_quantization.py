"""Turns a transformers model into W8A8, quantized over the same shards as Weft's ranks."""

import functools
import itertools
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

MLP_UNIT_COLUMNS = 128


def shards(width: int, unit: int, ranks: int) -> list[slice]:
    """Deals contiguous units to the ranks, the first ranks getting one more. Drops empty shards."""
    units = -(-width // unit)
    counts = [units // ranks + (rank < units % ranks) for rank in range(ranks)]
    edges = itertools.accumulate(counts, initial=0)
    return [slice(a * unit, b * unit) for a, b in itertools.pairwise(edges) if a < b]


def round_to_int8(rows: torch.Tensor) -> torch.Tensor:
    """The values that remain of each row after symmetric quantization with its own scale."""
    rows = rows.float()
    scale = rows.abs().amax(dim=-1, keepdim=True) / 127
    return torch.round(rows / scale).double() * scale


def int8_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, cuts: Sequence[slice]
) -> torch.Tensor:
    partial_sums = [round_to_int8(x[..., cut]) @ round_to_int8(weight[:, cut]).T for cut in cuts]
    total = torch.stack(partial_sums).sum(dim=0)
    return (total if bias is None else total + bias).to(x.dtype)


def quantize(model: PreTrainedModel, ranks: int) -> None:
    """Quantizes every linear layer of the blocks, which leaves the embedding and the head."""
    for name, layer in model.base_model.named_modules():
        if not isinstance(layer, torch.nn.Linear | Conv1D):
            continue
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        width = weight.shape[1]
        if name.endswith(("o_proj", "attn.c_proj")):
            cuts = shards(width, width // model.config.num_attention_heads, ranks)
        elif name.endswith(("down_proj", "mlp.c_proj")):
            cuts = shards(width, MLP_UNIT_COLUMNS, ranks)
        else:
            cuts = [slice(width)]
        layer.forward = functools.partial(int8_linear, weight=weight, bias=layer.bias, cuts=cuts)
