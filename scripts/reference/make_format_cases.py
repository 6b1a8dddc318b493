"""Makes the expected values of the quantized checkpoints in format_cases.py, with transformers.

Needs the `reference` group of pyproject.toml. docs/format-tests.md describes the files.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from transformers import PreTrainedModel

import routing_margins
import sharded_quantization
from format_cases import (
    CASES,
    DYNAMIC,
    FORMATS,
    INT8_DYNAMIC,
    MODELS,
    ONESHOT,
    ONESHOT_TENSORS,
    STATIC,
    Case,
)
from make_model_cases import error_of, greedy, load, score, shape, write_recipe
from random_checkpoint import write_checkpoint, write_json
from random_layers import BLOCK, Layer, random_integers

# A multiple of 32, as a head of 3 bits needs.
COMMON = {"vocab_size": 288, "bos_token_id": 287, "eos_token_id": 287}
CONFIGS: dict[str, dict[str, Any]] = {
    # On 2 and 3 ranks a cut between heads is inside a group of 128. On 3, ranks share KV heads and
    # one has no MLP columns.
    "uneven": {
        "model_type": "qwen2",
        **shape(hidden=256, heads=10, kv_heads=2, head_size=64, mlp=256),
    },
    # Marlin's packer wants multiples of 256.
    "plain": {
        "model_type": "llama",
        **shape(hidden=256, heads=8, kv_heads=4, head_size=64, mlp=512),
    },
    "wide": {
        "model_type": "qwen2",
        **shape(hidden=128, heads=2, kv_heads=1, head_size=64, mlp=231 * 128),
        "num_hidden_layers": 1,
    },
    # Small enough to commit.
    "tiny": {
        "model_type": "mistral",
        **shape(hidden=64, heads=3, kv_heads=1, head_size=64, mlp=256),
    },
}

# Short ones, where few roundings can tip; one whose answer crosses the end of a KV block; several
# blocks.
PROMPT_LENGTHS = [1, 2, 3, 4, 31, 107]
NEW_TOKENS = 3
RANKS = [1, 2, 3]


def oneshot_layers(model: PreTrainedModel) -> dict[str, Layer]:
    """Also gives the model the norms that smoothing changed."""
    saved = load_file(ONESHOT_TENSORS)
    model.load_state_dict({n: t for n, t in saved.items() if t.is_floating_point()}, strict=False)
    layers = {}
    for name in [n.removesuffix(".weight_scale") for n in saved if n.endswith(".weight_scale")]:
        codes = saved[f"{name}.weight"].int().numpy() + 128
        scales = saved[f"{name}.weight_scale"].float().numpy()
        zeros, groups = np.full(scales.shape, 128), np.zeros(codes.shape[1], int)
        layers[name] = Layer(INT8_DYNAMIC, codes, scales, zeros, groups)
    return layers


def layers_as_run(case: Case) -> dict[str, Layer]:
    """Rows are quantized before they are routed, so experts cannot have static scales."""
    layers = case.layers()
    for name, layer in layers.items():
        if ".experts." in name and layer.scheme.inputs == STATIC:
            layer.scheme = replace(layer.scheme, inputs=DYNAMIC)
    return layers


def load_case(
    case: Case, base: Path, dtype: torch.dtype, ranks: int, weight_only: bool
) -> PreTrainedModel:
    model = load(base, dtype)
    if case.on_load:
        sharded_quantization.quantize(model, case.on_load, ranks, weight_only=weight_only)
    else:
        layers = oneshot_layers(model) if case.format == ONESHOT else layers_as_run(case)
        sharded_quantization.use_layers(model, layers, ranks, weight_only=weight_only)
    sharded_quantization.scale_activations(model, case.activation_scales())
    if case.cache_scales:
        sharded_quantization.quantize_cache(model, case.cache())
    return model


def variants_of(case: Case) -> dict[str, tuple[int, bool]]:
    """By name, a rank count and whether activations stay unquantized."""
    layers = layers_as_run(case).values()
    scalings = {
        layer.scheme.inputs.scaling
        for layer in layers
        if layer.scheme.inputs and sharded_quantization.input_rounding(layer, slice(0, 1))
    }
    if case.on_load in ("int8", "fp8") or case.format == ONESHOT:
        scalings = {"token"}
    if not scalings:
        return {"any": (1, True)}
    head_size = json.loads((case.recipe / "config.json").read_text()).get("head_dim")
    if scalings == {"static"} or (scalings == {"group"} and head_size == BLOCK[1]):
        return {"any": (1, False), "weight_only_tp2": (2, True)}
    return {f"tp{ranks}": (ranks, False) for ranks in RANKS} | {"weight_only_tp2": (2, True)}


def write_expected(case: Case, base: Path, folder: Path) -> None:
    variants = variants_of(case)
    exact = {name: load_case(case, base, torch.float32, *how) for name, how in variants.items()}
    first = next(iter(exact.values()))
    vocab_size = first.config.vocab_size
    prompts = [random_integers(f"prompt {n}", (n,), 0, vocab_size).tolist() for n in PROMPT_LENGTHS]
    if routing_margins.routers_of(first):
        models = list(exact.values())
        prompts = [routing_margins.find_prompt(models, n + 1, NEW_TOKENS) for n in PROMPT_LENGTHS]
    answers = [greedy(first, prompt, NEW_TOKENS) for prompt in prompts]

    def score_all(model: PreTrainedModel) -> torch.Tensor:
        return torch.stack([score(model, *pair) for pair in zip(prompts, answers, strict=True)])

    logprobs = {name: score_all(model) for name, model in exact.items()}

    def error_in(dtype: str, name: str) -> dict[str, float]:
        rounded = load_case(case, base, getattr(torch, dtype), *variants[name])
        for prompt, answer in zip(prompts, answers, strict=True):
            routing_margins.require_same_routes(exact[name], rounded, prompt + answer[:-1])
        return error_of(score_all(rounded), logprobs[name])

    errors = {
        f"{dtype}_error": {name: error_in(dtype, name) for name in variants}
        for dtype in ("bfloat16", "float16")
    }
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "logprobs.npz", **{name: array.numpy() for name, array in logprobs.items()})
    write_json(folder / "expected.json", {"prompts": prompts, "answers": answers, **errors})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help="default: all")
    names = parser.parse_args().cases
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, settings in CONFIGS.items():
            write_recipe(MODELS / name, COMMON | settings, Path(scratch, "saved", name))
        for name in names:
            print(name, flush=True)
            write_checkpoint(CASES[name].recipe, Path(scratch, name))
            write_expected(CASES[name], Path(scratch, name), FORMATS / name)


if __name__ == "__main__":
    main()
