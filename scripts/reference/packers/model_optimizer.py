import copy
from pathlib import Path

import modelopt.torch.quantization as mtq
import torch
from modelopt.torch.export import export_hf_checkpoint

from format_cases import Case
from packers.common import dequantized_model, unquantized_layers
from random_layers import FP8_MAX


def save(case: Case, folder: Path) -> None:
    layers = case.layers()
    model = dequantized_model(case, layers).bfloat16()
    config = copy.deepcopy(mtq.FP8_DEFAULT_CFG)
    if case.cache_scales:
        config["quant_cfg"] += mtq.FP8_KV_CFG["quant_cfg"]
    for name in unquantized_layers(case, model):
        config["quant_cfg"].append({"quantizer_name": f"{name}.*", "enable": False})
    mtq.quantize(model, config, lambda model: model(torch.arange(8)[None]))

    def set_scale(quantizer: str, scale: float) -> None:
        module = model.get_submodule(quantizer)
        module.reset_amax()
        module.amax = torch.tensor(FP8_MAX * scale)

    for name, layer in layers.items():
        set_scale(f"{name}.weight_quantizer", layer.scales.item())
        set_scale(f"{name}.input_quantizer", layer.input_scale)
    for name, (keys, values) in case.cache().items():
        set_scale(f"{name}.k_bmm_quantizer", keys.item())
        set_scale(f"{name}.v_bmm_quantizer", values.item())
    export_hf_checkpoint(model, export_dir=folder)
