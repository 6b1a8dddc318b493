import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from format_cases import Case, is_conv1d
from random_checkpoint import write_checkpoint
from random_layers import Layer


def dequantized_model(case: Case, layers: Mapping[str, Layer]) -> PreTrainedModel:
    """In float32, from which a library that knows the scales finds the same codes again."""
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(case.recipe, Path(folder))
        model = AutoModelForCausalLM.from_pretrained(folder).float()
    for name, layer in layers.items():
        weights = torch.from_numpy(layer.weights())
        model.get_submodule(name).weight.data = weights.T if is_conv1d(name) else weights
    return model


def scales_and_zeros(layer: Layer) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(layer.scales), torch.tensor(layer.zeros).float()


def narrow_all_but_weights(model: PreTrainedModel, layers: Mapping[str, Layer]) -> None:
    for name, parameter in model.named_parameters():
        if name.removesuffix(".weight") not in layers:
            parameter.data = parameter.data.bfloat16()


def unquantized_layers(case: Case, model: PreTrainedModel) -> list[str]:
    linears = [n for n, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    return [name for name in linears if not case.scheme_of(name)]


def set_quantization_config(folder: Path, settings: Mapping[str, Any]) -> None:
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
