"""The GPTQ of most older checkpoints, and Marlin's packer, which AutoGPTQ carries."""

from pathlib import Path
from unittest import mock

import torch
from auto_gptq import BaseQuantizeConfig
from auto_gptq.modeling._utils import pack_model
from auto_gptq.nn_modules.qlinear import qlinear_marlin
from transformers import PreTrainedModel

from format_cases import MARLIN, Case
from packers.common import dequantized_model, scales_and_zeros
from random_layers import Layer


def pack_marlin(model: PreTrainedModel, name: str, layer: Layer) -> None:
    outputs, inputs = layer.codes.shape
    # The layer asks for a GPU that packing does not use.
    with mock.patch("torch.cuda.get_device_capability", return_value=(8, 0)):
        packed = qlinear_marlin.QuantLinear(
            4, layer.scheme.block[1] or inputs, inputs, outputs, False
        )
    packed.pack(model.get_submodule(name).half(), torch.tensor(layer.scales).half())
    model.set_submodule(name, packed)


def save(case: Case, folder: Path) -> None:
    assert case.scheme
    config = BaseQuantizeConfig(
        bits=case.scheme.bits,
        group_size=case.scheme.block[1] or -1,
        desc_act=case.scheme.act_order,
        sym=case.scheme.symmetric,
        is_marlin_format=case.format == MARLIN,
    )
    layers = case.layers()
    model = dequantized_model(case, layers)
    if config.is_marlin_format:
        for name, layer in layers.items():
            pack_marlin(model, name, layer)
    else:
        quantizers = {
            name: (torch.nn.Identity(), *scales_and_zeros(layer), torch.tensor(layer.groups).int())
            for name, layer in layers.items()
        }
        pack_model(model, quantizers, config.bits, config.group_size, desc_act=config.desc_act)
    model.half().save_pretrained(folder)
    config.save_pretrained(folder)
