"""The quantized checkpoints that the tests serve. docs/format-tests.md describes them."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

import format_layouts as layouts
from random_checkpoint import (
    DATA,
    DTYPE_NAMES,
    FAMILIES,
    RECIPES,
    Stored,
    Tensor,
    random_tensors,
    read_stored,
)
from random_layers import (
    BLOCK,
    CHANNEL,
    TENSOR,
    Inputs,
    Layer,
    Scheme,
    random_cache_scales,
    random_layer,
    random_scales,
)

FORMATS = DATA / "formats"
MODELS = DATA / "format_models"
FUSIONS = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}


@dataclass(frozen=True)
class Packer:
    module: str  # In `packers`.
    library: str | None
    group: str = "reference"  # In pyproject.toml.


@dataclass(frozen=True)
class Format:
    packer: Packer
    layout: layouts.Layout | None = None
    dtype: str = "bfloat16"
    scale_dtype: str = "bfloat16"
    cache_scale_names: tuple[str, str] = ("k_scale", "v_scale")
    # Whether a layer that has no bias gets one of zeros.
    adds_biases: bool = False


BY_HAND = Packer("by_hand", None)
PLAIN = Format(BY_HAND)
CT = Format(Packer("compressed", "compressed-tensors"), layouts.compressed_tensors)
# Today's library no longer writes weight_g_idx, which published checkpoints have.
OLDER_CT = replace(CT, packer=replace(CT.packer, group="reference-older"))
ONESHOT = Format(Packer("oneshot", "llmcompressor"))
FP8 = Format(BY_HAND, layouts.fp8, scale_dtype="float32")
FP8_BY_TRANSFORMERS = replace(FP8, packer=Packer("fine_grained", "transformers"))
MODELOPT = replace(
    FP8,
    packer=Packer("model_optimizer", "nvidia-modelopt"),
    cache_scale_names=("k_proj.k_scale", "v_proj.v_scale"),
)
AWQ = Format(Packer("autoawq", "autoawq", "reference-older"), layouts.awq, "float16", "float16")
GPTQ = replace(
    AWQ, packer=Packer("gptq_model", "gptqmodel", "reference-gptqmodel"), layout=layouts.gptq
)
GPTQ_V2 = replace(GPTQ, layout=layouts.gptq_v2)
AUTOGPTQ = replace(
    GPTQ, packer=Packer("autogptq", "auto-gptq", "reference-older"), adds_biases=True
)
MARLIN = replace(AUTOGPTQ, layout=layouts.marlin, adds_biases=False)
SQUEEZELLM = Format(BY_HAND, layouts.squeezellm, "float16", "float16")


@dataclass(frozen=True)
class Case:
    format: Format
    model: str
    # Of the blocks' linear layers.
    scheme: Scheme | None = None
    # By a pattern that is searched for in a layer's name. None leaves the layer unquantized.
    exceptions: Mapping[str, Scheme | None] = field(default_factory=dict)
    # Whether the parts of FUSIONS are stored as one layer, with one scale.
    fused: bool = False
    # The server's --quantization.
    on_load: str | None = None
    # Anything but None is served with --kv-cache-dtype fp8.
    cache_scales: Literal["absent", "tensor", "head"] | None = None
    # In an MLP, the module whose output AWQ divides by scales.
    scaled_activation: str | None = None
    # The quantization_config, where no library writes it.
    config: Mapping[str, Any] | None = None

    @property
    def recipe(self) -> Path:
        recipes = (folder / self.model for folder in (MODELS, RECIPES, FAMILIES))
        return next(recipe for recipe in recipes if recipe.exists())

    def scheme_of(self, layer: str) -> Scheme | None:
        for pattern, scheme in self.exceptions.items():
            if re.search(pattern, layer):
                return scheme
        is_router = layer.endswith(".gate")
        return self.scheme if re.search(r"\.(layers|h)\.", layer) and not is_router else None

    def layers(self) -> dict[str, Layer]:
        layers = {}
        for tensor, shape in json.loads((self.recipe / "tensors.json").read_text()).items():
            name = tensor.removesuffix(".weight")
            if len(shape) == 2 and (scheme := self.scheme_of(name)):
                outputs, inputs = reversed(shape) if is_conv1d(name) else shape
                layers[name] = random_layer(
                    name, (outputs, inputs), scheme, self.format.scale_dtype
                )
        for first, *others in FUSIONS.values() if self.fused else []:
            for name, other in itertools.product(layers, others):
                if name.endswith(first):
                    layers[name.replace(first, other)].scales = layers[name].scales
        return layers

    def cache(self) -> dict[str, list[Tensor]]:
        """By the name of each attention module, the scales of its keys and of its values."""
        if self.cache_scales in (None, "absent"):
            return {}
        config = json.loads((self.recipe / "config.json").read_text())
        shape: tuple[int, ...] = (1,) if self.format == CT else ()
        if self.cache_scales == "head":
            shape = (config["num_key_value_heads"], 1, 1)
        names = [f"model.layers.{i}.self_attn" for i in range(config["num_hidden_layers"])]
        dtype = self.format.scale_dtype
        return {n: [random_cache_scales(n + kind, shape, dtype) for kind in "kv"] for n in names}

    def activation_scales(self) -> dict[str, Tensor]:
        scales = {}
        for name, layer in self.layers().items() if self.scaled_activation else []:
            if name.endswith("dense_h_to_4h"):
                module = name.replace("dense_h_to_4h", str(self.scaled_activation))
                scales[module] = random_scales(module, (len(layer.codes),), 1, "bfloat16")
        return scales

    def stored(self) -> dict[str, Stored]:
        if self.format == ONESHOT:
            return read_stored(ONESHOT_TENSORS)
        floats = random_tensors(self.recipe)
        tensors = {}
        for name, layer in self.layers().items():
            assert self.format.layout
            del floats[f"{name}.weight"]
            if self.format.adds_biases:
                floats.setdefault(f"{name}.bias", np.zeros(len(layer.codes)))
            for suffix, tensor in self.format.layout(layer).items():
                transposed = suffix == "weight" and is_conv1d(name)
                tensors[f"{name}.{suffix}"] = tensor.T if transposed else tensor
        for name, pair in self.cache().items():
            for suffix, scales in zip(self.format.cache_scale_names, pair, strict=True):
                tensors[f"{name}.{suffix}"] = layouts.to_dtype(scales, self.format.scale_dtype)
        floats |= {f"{name}.scales": scales for name, scales in self.activation_scales().items()}
        tensors |= {n: layouts.to_dtype(t, self.format.dtype) for n, t in floats.items()}
        if self.fused:
            fuse(tensors)
        return tensors


def fuse(tensors: dict[str, Stored]) -> None:
    for whole, parts in FUSIONS.items():
        for name in [name for name in tensors if f".{parts[0]}." in name]:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            joined = np.concatenate(pieces) if pieces[0].ndim else pieces[0]
            tensors[name.replace(parts[0], whole)] = joined


def is_conv1d(layer: str) -> bool:
    return ".c_" in layer


def digest(tensors: Mapping[str, Stored]) -> str:
    """Of the names, types, shapes and bytes, but not of their order in a file."""
    sha256 = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        sha256.update(f"{name} {DTYPE_NAMES[tensor.dtype]} {tensor.shape}".encode())
        sha256.update(tensor.tobytes())
    return sha256.hexdigest()


def integer(bits: int, group: int, *, symmetric: bool = True, act_order: bool = False) -> Scheme:
    """Weight-only. A group of 0 is a whole row."""
    return Scheme("int", bits, (1, group), symmetric=symmetric, act_order=act_order)


def gptq(bits: int, group: int, *, act_order: bool = False) -> Scheme:
    return replace(integer(bits, group, symmetric=False, act_order=act_order), lowest_zero=1)


DYNAMIC, STATIC = Inputs("token"), Inputs("static")
INT8_STATIC = Scheme("int", 8, CHANNEL, STATIC)
INT8_DYNAMIC = Scheme("int", 8, CHANNEL, DYNAMIC)
FP8_STATIC = Scheme("fp8", 8, TENSOR, STATIC)
FP8_CHANNEL = Scheme("fp8", 8, CHANNEL, DYNAMIC)
FP8_BLOCK = Scheme("fp8", 8, BLOCK, Inputs("group"))
LAST_MLP = r"layers\.1\.mlp\."

# The layouts that the libraries confirm, for models that they are not run on.
CT_BY_HAND, AWQ_BY_HAND, GPTQ_BY_HAND = (replace(f, packer=BY_HAND) for f in (CT, AWQ, GPTQ))
AWQ_CONFIG = {"quant_method": "awq", "bits": 4, "version": "gemm", "zero_point": True}
GPTQ_CONFIG = {"quant_method": "gptq", "bits": 4, "group_size": 128, "checkpoint_format": "gptq"}
FP8_CONFIG = {"quant_method": "fp8", "activation_scheme": "dynamic"}


def ct_config(layout: str, ignore: list[str], **group: Mapping[str, Any]) -> dict[str, Any]:
    groups = {"group_0": {"targets": ["Linear"], **group}}
    method = {"quant_method": "compressed-tensors", "format": layout}
    return method | {"ignore": ignore, "config_groups": groups}


CASES = {
    "ct_int8_static": Case(CT, "uneven", INT8_STATIC),
    "ct_int8_dynamic": Case(CT, "uneven", INT8_DYNAMIC),
    "ct_int8_asymmetric_static": Case(
        CT, "uneven", Scheme("int", 8, TENSOR, Inputs("static", symmetric=False))
    ),
    "ct_int8_asymmetric_dynamic": Case(
        CT, "uneven", Scheme("int", 8, CHANNEL, Inputs("token", symmetric=False))
    ),
    "ct_int8_weight_zeros": Case(CT, "uneven", replace(INT8_DYNAMIC, symmetric=False)),
    "ct_int8_groups": Case(CT, "plain", replace(INT8_DYNAMIC, block=(1, 128))),
    "ct_smoothquant": Case(ONESHOT, "tiny"),
    "ct_fp8_tensor": Case(CT, "uneven", FP8_STATIC),
    "ct_fp8_channel": Case(CT, "uneven", FP8_CHANNEL),
    "ct_fp8_block": Case(CT, "uneven", FP8_BLOCK),
    "ct_fp8_weight_only": Case(CT, "llama", Scheme("fp8", 8, CHANNEL)),
    "ct_w8a16": Case(CT, "qwen3", integer(8, 0)),
    "ct_packed8_asymmetric": Case(CT, "uneven", integer(8, 128, symmetric=False)),
    "ct_packed4": Case(CT, "uneven", integer(4, 128)),
    "ct_packed4_asymmetric": Case(CT, "plain", integer(4, 32, symmetric=False)),
    "ct_packed4_channel": Case(CT, "llama", integer(4, 0, symmetric=False)),
    "ct_packed4_actorder": Case(OLDER_CT, "uneven", integer(4, 128, act_order=True)),
    "ct_ignore": Case(CT, "plain", integer(4, 64), {LAST_MLP: None, r"0\.self_attn\.k_proj": None}),
    "ct_mixed": Case(
        CT,
        "uneven",
        INT8_DYNAMIC,
        {
            "q_proj": FP8_CHANNEL,
            "k_proj": integer(4, 128, symmetric=False),
            "v_proj": INT8_STATIC,
            r"0\.mlp\.up_proj": integer(8, 0),
            r"1\.mlp\.down_proj": FP8_BLOCK,
            r"1\.self_attn\.o_proj": None,
        },
    ),
    "ct_cache": Case(CT, "uneven", integer(4, 128), cache_scales="tensor"),
    "ct_cache_by_head": Case(CT, "plain", integer(8, 0), cache_scales="head"),
    "fp8_static": Case(FP8, "uneven", FP8_STATIC),
    "fp8_unequal_inputs": Case(
        FP8, "plain", replace(FP8_STATIC, inputs=Inputs("static", own_scale=True))
    ),
    "fp8_dynamic": Case(FP8, "plain", Scheme("fp8", 8, TENSOR, DYNAMIC), {LAST_MLP: None}),
    "fp8_block": Case(FP8_BY_TRANSFORMERS, "uneven", FP8_BLOCK),
    "fp8_short_blocks": Case(FP8, "llama", FP8_BLOCK),
    "fp8_fused": Case(FP8, "uneven", FP8_STATIC, fused=True),
    "fp8_gpt2": Case(FP8, "gpt2", FP8_STATIC),
    "modelopt": Case(MODELOPT, "uneven", FP8_STATIC, {LAST_MLP: None}),
    "modelopt_cache": Case(MODELOPT, "plain", FP8_STATIC, cache_scales="tensor"),
    "awq": Case(AWQ, "uneven", integer(4, 128, symmetric=False)),
    "awq_ignore": Case(AWQ, "plain", integer(4, 64, symmetric=False), {"down_proj": None}),
    "awq_231_groups": Case(AWQ, "wide", integer(4, 128, symmetric=False)),
    "gptq": Case(GPTQ, "uneven", gptq(4, 128)),
    "gptq_v2": Case(GPTQ_V2, "uneven", gptq(4, 128)),
    "gptq_act_order": Case(GPTQ, "uneven", gptq(4, 128, act_order=True)),
    "gptq_2_bits": Case(GPTQ, "plain", gptq(2, 32)),
    "gptq_3_bits": Case(GPTQ, "uneven", gptq(3, 64, act_order=True)),
    "gptq_8_bits": Case(GPTQ, "uneven", gptq(8, 128)),
    "gptq_zero_points_of_0": Case(
        GPTQ,
        "plain",
        integer(4, 128, symmetric=False),
        {"up_proj": integer(2, 32, symmetric=False), "o_proj": integer(3, 64, symmetric=False)},
    ),
    "gptq_channel": Case(GPTQ_V2, "uneven", integer(4, 0, symmetric=False)),
    "gptq_dynamic": Case(
        GPTQ,
        "plain",
        gptq(4, 128),
        {"v_proj": gptq(8, 32), LAST_MLP: None, "up_proj": gptq(3, 64), "lm_head": gptq(4, 128)},
    ),
    "gptq_gpt2": Case(GPTQ, "gpt2", gptq(4, 128, act_order=True)),
    "gptq_autogptq": Case(AUTOGPTQ, "plain", integer(4, 128, act_order=True)),
    "gptq_231_groups": Case(GPTQ, "wide", integer(4, 128)),
    "marlin": Case(MARLIN, "plain", integer(4, 128)),
    "marlin_channel": Case(MARLIN, "plain", integer(4, 0)),
    "squeezellm": Case(SQUEEZELLM, "uneven", Scheme("table", 4, CHANNEL)),
    "on_load_fp8": Case(PLAIN, "llama", on_load="fp8"),
    "on_load_int4": Case(PLAIN, "uneven", on_load="int4"),
    "on_load_int4_narrow": Case(PLAIN, "llama", on_load="int4"),
    "cache_without_scales": Case(PLAIN, "qwen3", cache_scales="absent"),
    "experts_fp8_block": Case(
        FP8,
        "qwen3_moe",
        FP8_BLOCK,
        config=FP8_CONFIG
        | {
            "fmt": "e4m3",
            "weight_block_size": BLOCK,
            "modules_to_not_convert": ["lm_head", *(f"model.layers.{i}.mlp.gate" for i in (0, 2))],
        },
    ),
    # This config and that of GPTQ do not say that the routers are left as they are.
    "experts_fp8_static": Case(
        FP8, "mixtral", FP8_STATIC, config=FP8_CONFIG | {"activation_scheme": "static"}
    ),
    "experts_gptq": Case(
        GPTQ_BY_HAND, "qwen3_moe", integer(4, 128), config=GPTQ_CONFIG | {"sym": True}
    ),
    "experts_awq": Case(
        AWQ_BY_HAND,
        "mixtral",
        integer(4, 128, symmetric=False),
        config=AWQ_CONFIG | {"group_size": 128, "modules_to_not_convert": ["gate"]},
    ),
    "experts_ct_packed4": Case(
        CT_BY_HAND,
        "qwen3_moe",
        integer(4, 64),
        config=ct_config(
            "pack-quantized",
            ["lm_head", "re:.*mlp.gate$"],
            weights={"num_bits": 4, "group_size": 64},
        ),
    ),
    "experts_on_load_int8": Case(PLAIN, "mixtral", on_load="int8"),
    "experts_on_load_fp8": Case(PLAIN, "qwen3_moe", on_load="fp8"),
    "experts_on_load_int4": Case(PLAIN, "mixtral", on_load="int4"),
    "gpt_neox_awq": Case(
        AWQ_BY_HAND,
        "gpt_neox_sequential",
        integer(4, 64, symmetric=False),
        scaled_activation="act",
        config=AWQ_CONFIG | {"group_size": 64},
    ),
    "gpt_neox_ct_int8": Case(
        CT_BY_HAND,
        "gpt_neox",
        INT8_DYNAMIC,
        config=ct_config(
            "int-quantized",
            ["embed_out"],
            weights={"strategy": "channel"},
            input_activations={"strategy": "token", "dynamic": True},
        ),
    ),
    "bloom_gptq": Case(
        GPTQ_BY_HAND,
        "bloom",
        gptq(4, 128, act_order=True),
        config=GPTQ_CONFIG | {"sym": False, "desc_act": True},
    ),
    "bloom_awq": Case(
        AWQ_BY_HAND,
        "bloom_normalized_residual",
        integer(4, 32, symmetric=False),
        scaled_activation="gelu_impl",
        config=AWQ_CONFIG | {"group_size": 32},
    ),
    # Attention and the MLP read one norm in two formats.
    "gptj_fp8_mlp": Case(
        FP8,
        "gptj",
        FP8_STATIC,
        {"attn": None},
        config=FP8_CONFIG | {"activation_scheme": "static", "modules_to_not_convert": [".*attn"]},
    ),
}
ONESHOT_TENSORS = FORMATS / "ct_smoothquant" / "model.safetensors"
