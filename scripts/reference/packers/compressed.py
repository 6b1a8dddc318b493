from pathlib import Path
from typing import Any

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from transformers import PreTrainedModel

from format_cases import Case
from packers.common import dequantized_model
from random_layers import BLOCK, CHANNEL, TENSOR, Scheme

INPUT_STRATEGIES: dict[str, dict[str, Any]] = {
    "static": {"strategy": "tensor"},
    "token": {"strategy": "token", "dynamic": True},
    "group": {"strategy": "group", "group_size": BLOCK[1], "dynamic": True},
}
WEIGHT_STRATEGIES: dict[tuple[int, int], dict[str, Any]] = {
    TENSOR: {"strategy": "tensor"},
    CHANNEL: {"strategy": "channel"},
    BLOCK: {"strategy": "block", "block_structure": list(BLOCK)},
}


def config_group(target: str, scheme: Scheme) -> dict[str, Any]:
    number = {"type": "float" if scheme.type == "fp8" else "int", "num_bits": scheme.bits}
    strategy = WEIGHT_STRATEGIES.get(scheme.block, {"group_size": scheme.block[1]})
    order = "group" if scheme.act_order else None
    weights = {**number, **strategy, "symmetric": scheme.symmetric, "actorder": order}
    group = {"targets": [target], "weights": weights}
    if inputs := scheme.inputs:
        strategy = INPUT_STRATEGIES[inputs.scaling]
        group["input_activations"] = {**number, **strategy, "symmetric": inputs.symmetric}
    return group


def quantization_config(case: Case) -> QuantizationConfig:
    schemes = {"Linear": case.scheme} | {f"re:.*{p}": s for p, s in case.exceptions.items()}
    groups = [config_group(target, scheme) for target, scheme in schemes.items() if scheme]
    cache = None
    if case.cache_scales:
        strategy = "attn_head" if case.cache_scales == "head" else "tensor"
        cache = {"type": "float", "num_bits": 8, "strategy": strategy}
    return QuantizationConfig(
        config_groups={f"group_{i}": group for i, group in enumerate(groups)},
        ignore=["lm_head", *(target for target, scheme in schemes.items() if not scheme)],
        kv_cache_scheme=cache,
    )


def calibrate(model: PreTrainedModel, module: str, values: dict[str, Any]) -> None:
    """Fills those parameters that the library gave the module, keeping their shapes and types."""
    for name, parameter in model.get_submodule(module).named_parameters(recurse=False):
        if name in values:
            parameter.data.copy_(torch.tensor(values[name]).reshape(parameter.shape))


def save(case: Case, folder: Path) -> None:
    layers = case.layers()
    model = dequantized_model(case, layers)
    exact = {name: model.get_submodule(name).weight.data for name in layers}
    apply_quantization_config(model.bfloat16(), quantization_config(case))
    for name, layer in layers.items():
        model.get_submodule(name).weight.data = exact[name]
        values = {
            "weight_scale": layer.scales,
            "weight_zero_point": layer.zeros - (1 << layer.scheme.bits - 1),
            "weight_g_idx": layer.groups,
            "input_scale": layer.input_scale,
            "input_zero_point": layer.input_zero,
        }
        calibrate(model, name, values)
    for name, pair in case.cache().items():
        calibrate(model, name, {"k_scale": pair[0], "v_scale": pair[1]})
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
