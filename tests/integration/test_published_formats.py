"""Published checkpoints come from other versions of the libraries, and mean the same."""

import numpy as np
import pytest

from agreement import assert_quantized_agrees, score_answers
from random_checkpoint import FLOAT8


def rename(checkpoint, old, new):
    renamed = {name.replace(old, new): tensor for name, tensor in checkpoint.stored.items()}
    assert renamed.keys() != checkpoint.stored.keys()
    checkpoint.stored = renamed


def add_beside(checkpoint, neighbour, suffix, make):
    """Gives each layer that has `neighbour` the tensor make(that neighbour)."""
    names = [name for name in checkpoint.stored if name.endswith(neighbour)]
    assert names
    for name in names:
        checkpoint.stored[name.removesuffix(neighbour) + suffix] = make(checkpoint.stored[name])


def set_only_config(checkpoint, file, settings):
    for saved in checkpoint.saved["files"]:
        (checkpoint.folder / saved).unlink()
    checkpoint.config.pop("quantization_config", None)
    if file == "config.json":
        checkpoint.edit_config(quantization_config=settings)
    else:
        checkpoint.edit_config()
        checkpoint.write_json(file, settings)


def neural_magic_in_2024(checkpoint):
    numbers = {"num_bits": 8, "type": "float", "strategy": "tensor", "group_size": None}
    group = {"targets": ["Linear"], "weights": numbers, "input_activations": numbers}
    del checkpoint.config["quantization_config"]
    settings = {
        "config_groups": {"group_0": group},
        "format": "naive-quantized",
        "global_compression_ratio": 1.46,
        "ignore": ["lm_head"],
        "quantization_status": "frozen",
        "sparsity_config": {"format": "dense", "global_sparsity": 0.14},
    }
    checkpoint.edit_config(compression_config=settings)
    for kind in ["weight", "input"]:
        add_beside(checkpoint, "input_scale", f"{kind}_zero_point", lambda _: np.zeros(1, FLOAT8))


def ignore_by_patterns(checkpoint):
    # A pattern is anchored at the start only, so the first matches nothing.
    ignore = ["re:q_proj", "re:.*lm_head", r"re:model\.layers\.1\.mlp", r"re:.*\.0\..*k_proj$"]
    checkpoint.edit_quantization(ignore=ignore)


def scales_in_float32(checkpoint):
    def widen(scales):
        return (scales.view("<u2").astype("<u4") << 16).view("<f4")

    add_beside(checkpoint, "_scale", "_scale", widen)


def cache_scales_as_outputs(checkpoint):
    for part in "kv":
        rename(checkpoint, f"{part}_proj.{part}_scale", f"{part}_proj.output_scale")
    settings = {"quant_method": "fp8", "activation_scheme": "static", "kv_cache_scheme": "static"}
    set_only_config(checkpoint, "config.json", settings)


def static_fp8_by_transformers(checkpoint):
    rename(checkpoint, "weight_scale", "weight_scale_inv")
    rename(checkpoint, "input_scale", "activation_scale")
    checkpoint.edit_quantization(weight_block_size=None)


def modelopt_with_only_its_own_file(checkpoint):
    settings = {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    set_only_config(checkpoint, "hf_quant_config.json", {"quantization": settings})


def modelopt_that_names_no_method(checkpoint):
    settings = checkpoint.config["quantization_config"] | {"quant_library": "modelopt"}
    del settings["quant_method"]
    set_only_config(checkpoint, "config.json", settings)


def awq_with_only_its_own_file(checkpoint):
    settings = {"zero_point": True, "q_group_size": 128, "w_bit": 4, "version": "GEMM"}
    set_only_config(checkpoint, "quant_config.json", settings)


def gptq_before_g_idx(checkpoint):
    checkpoint.stored = {n: t for n, t in checkpoint.stored.items() if not n.endswith("g_idx")}
    settings = {"bits": 4, "group_size": 128, "desc_act": False}
    set_only_config(checkpoint, "quantize_config.json", settings)


def gptq_by_optimum(checkpoint):
    unset = ["block_name_to_quantize", "dataset", "modules_in_block_to_quantize", "tokenizer"]
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True, "sym": True}
    settings |= {"exllama_config": {"version": 1}, **dict.fromkeys(unset)}
    set_only_config(checkpoint, "config.json", settings)


def gptq_with_a_flat_list_of_layers(checkpoint):
    layers = [name.removesuffix(".qweight") for name in checkpoint.stored if ".qweight" in name]
    dynamic = checkpoint.config["quantization_config"]["dynamic"]
    kept = {pattern: settings for pattern, settings in dynamic.items() if settings}
    checkpoint.edit_quantization(dynamic=kept, modules_in_block_to_quantize=layers)


def marlin_with_its_workspace(checkpoint):
    settings = {"quant_method": "gptq", "checkpoint_format": "marlin", "bits": 4, "group_size": 128}
    set_only_config(checkpoint, "config.json", settings)
    add_beside(checkpoint, ".s", ".workspace", lambda _: np.zeros(32, np.int32))
    add_beside(checkpoint, ".s", ".bias", lambda scales: np.zeros_like(scales[0]))


def tables_in_float32(checkpoint):
    add_beside(checkpoint, "lookup_table", "lookup_table", lambda table: table.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("ct_fp8_tensor", neural_magic_in_2024),
        ("ct_ignore", ignore_by_patterns),
        ("ct_int8_static", scales_in_float32),
        ("modelopt_cache", cache_scales_as_outputs),
        ("fp8_static", static_fp8_by_transformers),
        ("modelopt_cache", modelopt_with_only_its_own_file),
        ("modelopt", modelopt_that_names_no_method),
        ("awq", awq_with_only_its_own_file),
        ("gptq", gptq_before_g_idx),
        ("gptq_autogptq", gptq_by_optimum),
        ("gptq_dynamic", gptq_with_a_flat_list_of_layers),
        ("marlin", marlin_with_its_workspace),
        ("squeezellm", tables_in_float32),
    ],
)
def test_another_spelling_gives_the_same_logits(serve_quantized, quantized, name, edit):
    checkpoint = quantized(name)
    edit(checkpoint)
    checkpoint.write_stored()
    actual = score_answers(serve_quantized(checkpoint, 2), checkpoint)
    assert_quantized_agrees(actual, checkpoint, "any", "float32")
