from pathlib import Path
from typing import Any

import torch
from gptqmodel import QuantizeConfig, __version__
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format

from format_cases import GPTQ_V2, Case
from packers.common import dequantized_model, scales_and_zeros, set_quantization_config
from random_layers import Scheme


def settings(scheme: Scheme) -> dict[str, Any]:
    return {
        "bits": scheme.bits,
        "group_size": scheme.block[1] or -1,
        "sym": scheme.symmetric,
        "desc_act": scheme.act_order,
    }


def save(case: Case, folder: Path) -> None:
    assert case.scheme
    dynamic = {
        f"{'+' if scheme else '-'}:.*{pattern}.*": settings(scheme) if scheme else {}
        for pattern, scheme in case.exceptions.items()
    }
    config = QuantizeConfig(
        **settings(case.scheme),
        format="gptq_v2" if case.format == GPTQ_V2 else "gptq",
        lm_head="lm_head" in case.exceptions,
        dynamic=dynamic or None,
        offload_to_disk=False,
    )
    config.meta_set_versionable("quantizer", [f"gptqmodel:{__version__}"])
    layers = case.layers()
    model = dequantized_model(case, layers)
    for name, layer in layers.items():
        linear = model.get_submodule(name)
        # The library's own reading of `dynamic`, so that a misunderstanding shows.
        own = {k: config.dynamic_get(name, k, getattr(config, k)) for k in settings(layer.scheme)}
        outputs, inputs = layer.codes.shape
        packed = TorchLinear(
            **own, in_features=inputs, out_features=outputs, bias=linear.bias is not None
        )
        packed.pack_original(linear, *scales_and_zeros(layer), torch.tensor(layer.groups).int())
        model.set_submodule(name, packed)
    if case.format != GPTQ_V2:
        convert_gptq_v2_to_v1_format(model, config, TorchLinear)
    model.half().save_pretrained(folder)
    config.save_pretrained(folder)
    set_quantization_config(folder, config.to_dict())
