"""Quantizes a transformers model's weights, activations and cache, over the shards of Weft's ranks.

Values are rounded to their 8 or 4 bits and back. Products are summed in float64.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from random_checkpoint import Tensor
from random_layers import BLOCK, FP8_MAX, Layer

MLP_UNIT_COLUMNS = 128
LEAST_EXPERT_COLUMNS = 512
INT4_GROUPS = [128, 64, 32, 16]
ATTENTION_OUTPUTS = ("o_proj", "attn.c_proj", "out_proj", "attention.dense")
MLP_OUTPUTS = ("down_proj", "mlp.c_proj", "fc_out", "dense_4h_to_h", "w2")

Rounding = Callable[[torch.Tensor], torch.Tensor]


@dataclass
class Shard:
    inputs: slice
    weights: torch.Tensor
    round_inputs: Rounding = torch.Tensor.double


def cuts(width: int, unit: int, ranks: int) -> list[slice]:
    """Deals contiguous units to the ranks, the first ranks getting one more. Drops empty shards."""
    units = -(-width // unit)
    counts = [units // ranks + (rank < units % ranks) for rank in range(ranks)]
    edges = itertools.accumulate(counts, initial=0)
    return [slice(a * unit, b * unit) for a, b in itertools.pairwise(edges) if a < b]


def round_fixed(x: torch.Tensor, kind: str, scale: Any, zero: Any = 0) -> torch.Tensor:
    steps = x.float() / scale
    if kind == "fp8":
        return steps.clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).double() * scale
    return ((steps.round() + zero).clamp(-128, 127) - zero).double() * scale


def round_rows(rows: torch.Tensor, kind: str) -> torch.Tensor:
    peak = rows.float().abs().amax(dim=-1, keepdim=True)
    return round_fixed(rows, kind, peak / (FP8_MAX if kind == "fp8" else 127))


def round_rows_asymmetrically(rows: torch.Tensor) -> torch.Tensor:
    low, high = rows.float().aminmax(dim=-1, keepdim=True)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = (high - low) / 255
    return round_fixed(rows, "int", scale, (-128 - low / scale).round())


def round_groups(rows: torch.Tensor) -> torch.Tensor:
    return torch.cat([round_rows(group, "fp8") for group in rows.split(BLOCK[1], dim=-1)], dim=-1)


def round_to_int4(weights: torch.Tensor, group: int) -> torch.Tensor:
    groups = weights.float().unflatten(1, (-1, group))
    scales = (groups.abs().amax(dim=-1, keepdim=True) / 7.5).to(weights.dtype).float()
    return ((groups / scales).round().clamp(-8, 7) * scales).flatten(1).to(weights.dtype).double()


def input_rounding(layer: Layer, cut: slice) -> Rounding | None:
    """None for the shards that run weight-only, whatever their checkpoint says of activations."""
    scheme, inputs = layer.scheme, layer.scheme.inputs
    if not inputs or not scheme.symmetric or (scheme.type == "int" and scheme.block[1]):
        return None
    if inputs.scaling == "group":
        return round_groups if cut.start % BLOCK[1] == 0 else None
    if inputs.scaling == "static":
        return lambda x: round_fixed(x, scheme.type, layer.input_scale, layer.input_zero)
    if inputs.symmetric:
        return lambda x: round_rows(x, scheme.type)
    return round_rows_asymmetrically


def forward(x: torch.Tensor, shards: Sequence[Shard], bias: torch.Tensor | None) -> torch.Tensor:
    partial_sums = [shard.round_inputs(x[..., shard.inputs]) @ shard.weights.T for shard in shards]
    total = torch.stack(partial_sums).sum(dim=0)
    return (total if bias is None else total + bias).to(x.dtype)


@dataclass
class Linear:
    """One of a model's linear layers, and how the ranks divide its inputs."""

    name: str
    module: torch.nn.Module
    weights: torch.Tensor
    unit: int
    cuts: list[slice]

    def run_as(self, shards: Sequence[Shard]) -> None:
        self.module.forward = functools.partial(forward, shards=shards, bias=self.module.bias)


def split_experts(experts: torch.nn.Module, names: Sequence[str]) -> None:
    """Gives each expert the gate, up and down layers of its checkpoint, by their `names` there."""
    for index, down in enumerate(experts.down_proj):
        layers = torch.nn.ModuleDict()
        for name, weights in zip(names, [*experts.gate_up_proj[index].chunk(2), down], strict=True):
            layers[name] = torch.nn.Linear(1, 1, bias=False)
            layers[name].weight.data = weights
        experts.add_module(str(index), layers)

    def mix(x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        total = torch.zeros_like(x)
        for index in chosen.unique().tolist():
            gate, up, down = experts.get_submodule(str(index)).values()
            tokens, places = torch.where(chosen == index)
            results = down(experts.act_fn(gate(x[tokens])) * up(x[tokens]))
            total[tokens] += (results * weights[tokens, places, None]).to(x.dtype)
        return total

    experts.forward = mix


def linears(model: PreTrainedModel, ranks: int) -> Iterator[Linear]:
    """Under their names in a checkpoint."""
    mixtral = model.config.model_type == "mixtral"
    for experts in [module for name, module in model.named_modules() if name.endswith(".experts")]:
        split_experts(
            experts, ["w1", "w3", "w2"] if mixtral else ["gate_proj", "up_proj", "down_proj"]
        )
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            weights = module.weight.T if isinstance(module, Conv1D) else module.weight
            unit = width = weights.shape[1]
            if name.endswith(ATTENTION_OUTPUTS):
                unit = width // model.config.num_attention_heads
            elif name.endswith(MLP_OUTPUTS):
                unit = MLP_UNIT_COLUMNS
            narrow = ".experts." in name and width // ranks < LEAST_EXPERT_COLUMNS
            sharing = 1 if narrow and model.config.num_experts >= ranks else ranks
            stored = name.replace(".mlp.", ".block_sparse_moe.") if mixtral else name
            yield Linear(stored, module, weights, unit, cuts(width, unit, sharing))


def quantize(model: PreTrainedModel, scheme: str, ranks: int, *, weight_only: bool = False) -> None:
    """As --quantization does, which leaves the embedding and the head."""
    for linear in linears(model, ranks):
        if linear.name == "lm_head":
            continue
        if scheme == "int4":
            width = linear.weights.shape[1]
            group = next(g for g in INT4_GROUPS if width % g == linear.unit % g == 0)
            linear.run_as([Shard(slice(width), round_to_int4(linear.weights, group))])
            continue
        rounding = functools.partial(round_rows, kind="fp8" if scheme == "fp8" else "int")
        shards = [Shard(cut, rounding(linear.weights[:, cut]), rounding) for cut in linear.cuts]
        if weight_only:
            shards = [Shard(s.inputs, s.weights.to(model.dtype).double()) for s in shards]
        linear.run_as(shards)


def use_layers(
    model: PreTrainedModel, layers: Mapping[str, Layer], ranks: int, *, weight_only: bool = False
) -> None:
    for linear in linears(model, ranks):
        if layer := layers.get(linear.name):
            values, scales = map(torch.from_numpy, layer.factors())
            shards = []
            for cut in linear.cuts:
                if not weight_only and (rounding := input_rounding(layer, cut)):
                    shards.append(Shard(cut, values[:, cut].double() * scales[:, cut], rounding))
                else:
                    weights = values[:, cut].to(model.dtype) * scales[:, cut].to(model.dtype)
                    shards.append(Shard(cut, weights.double()))
            linear.run_as(shards)


def scale_activations(model: PreTrainedModel, scales: Mapping[str, Tensor]) -> None:
    """As AWQ does to the modules of these names."""
    for name, values in scales.items():
        divisors = torch.from_numpy(values).to(model.dtype)
        model.get_submodule(name).register_forward_hook(lambda _, __, y, by=divisors: y / by)


@dataclass
class Fp8Cache:
    """Stands before one of transformers' caches."""

    cache: Any
    scales: Sequence[Tensor | float]

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any) -> Any:
        pairs = zip((keys, values), self.scales, strict=True)
        rounded = [round_fixed(x, "fp8", torch.tensor(scale)).to(x.dtype) for x, scale in pairs]
        return self.cache.update(*rounded, *args)


def quantize_cache(model: PreTrainedModel, scales: Mapping[str, Sequence[Tensor]]) -> None:
    def interpose(name: str, _: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        cache = Fp8Cache(kwargs["past_key_values"], scales.get(name, (1.0, 1.0)))
        return args, kwargs | {"past_key_values": cache}

    for name, module in model.named_modules():
        if name.endswith(".self_attn"):
            module.register_forward_pre_hook(functools.partial(interpose, name), with_kwargs=True)
