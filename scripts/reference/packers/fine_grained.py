"""transformers' own FP8 by blocks. Its loader wants a GPU, so this calls the step that it would."""

from pathlib import Path
from types import SimpleNamespace

from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from format_cases import Case
from packers.common import (
    dequantized_model,
    narrow_all_but_weights,
    set_quantization_config,
    unquantized_layers,
)


def save(case: Case, folder: Path) -> None:
    layers = case.layers()
    model = dequantized_model(case, layers)
    narrow_all_but_weights(model, layers)
    config = FineGrainedFP8Config(modules_to_not_convert=unquantized_layers(case, model))
    tensors = model.state_dict()
    weights = {f"{name}.weight": tensors[f"{name}.weight"] for name in layers}
    tensors |= Fp8Quantize(SimpleNamespace(quantization_config=config)).convert(weights)
    model.save_pretrained(folder, state_dict=tensors)
    set_quantization_config(folder, config.to_dict())
