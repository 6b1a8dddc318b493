from pathlib import Path

from awq.models._config import AwqConfig
from awq.modules.linear import WQLinear_GEMM

from format_cases import Case
from packers.common import dequantized_model, scales_and_zeros, set_quantization_config


def save(case: Case, folder: Path) -> None:
    assert case.scheme
    config = AwqConfig(
        q_group_size=case.scheme.block[1], modules_to_not_convert=list(case.exceptions) or None
    )
    layers = case.layers()
    model = dequantized_model(case, layers)
    for name, layer in layers.items():
        scales, zeros = (tensor.T.contiguous() for tensor in scales_and_zeros(layer))
        packed = WQLinear_GEMM.from_linear(
            model.get_submodule(name), config.w_bit, config.q_group_size, False, scales, zeros
        )
        model.set_submodule(name, packed)
    model.half().save_pretrained(folder)
    set_quantization_config(folder, config.to_transformers_dict())
