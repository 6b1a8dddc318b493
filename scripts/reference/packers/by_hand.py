"""The checkpoints that no library writes, and those that are not quantized."""

import json
import shutil
from pathlib import Path
from typing import Any

from format_cases import FP8, SQUEEZELLM, Case
from packers.common import dequantized_model, set_quantization_config, unquantized_layers
from random_checkpoint import write_stored
from random_layers import BLOCK


def save(case: Case, folder: Path) -> None:
    shutil.copyfile(case.recipe / "config.json", folder / "config.json")
    write_stored(folder / "model.safetensors", case.stored())
    if case.format == SQUEEZELLM:
        (folder / "quant_config.json").write_text(json.dumps({"wbits": 4}))
    if case.config:
        set_quantization_config(folder, case.config)
    elif case.format == FP8:
        assert case.scheme
        assert case.scheme.inputs
        settings: dict[str, Any] = {
            "quant_method": "fp8",
            "activation_scheme": "static" if case.scheme.inputs.scaling == "static" else "dynamic",
            "ignored_layers": unquantized_layers(case, dequantized_model(case, {})),
        }
        if case.scheme.block == BLOCK:
            settings |= {"fmt": "e4m3", "weight_block_size": BLOCK}
        set_quantization_config(folder, settings)
