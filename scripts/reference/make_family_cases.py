"""Makes a small checkpoint of each further family, and its expected values, with transformers.

Needs the `reference` group of pyproject.toml. docs/family-tests.md describes the files.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

import routing_margins
from make_model_cases import (
    COMMON,
    NEW_TOKENS,
    error_of,
    find_case,
    greedy,
    load,
    score,
    shape,
    write_recipe,
)
from older_configs import older_config
from random_checkpoint import FAMILIES, write_checkpoint, write_json
from random_text import CASE_WINDOW, random_text
from text_perplexity import perplexity_of_model, windows_of

# The second answer crosses the end of a KV block. The third prompt is past every window and every
# original length.
PROMPT_LENGTHS = [2, 30, 107]
ORIGINAL = 64


def rope(kind: str, theta: float = 10_000.0, **keys: object) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **keys}}


def gemma3_ropes(full_theta: float, sliding_theta: float) -> dict[str, Any]:
    full = rope("linear", full_theta, factor=8.0)["rope_parameters"]
    sliding = rope("default", sliding_theta)["rope_parameters"]
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


CONFIGS: dict[str, dict[str, Any]] = {
    "gemma": {
        "model_type": "gemma",
        **shape(hidden=96, heads=3, kv_heads=1, head_size=256, mlp=400),
        **rope("linear", factor=4.0),
        "max_position_embeddings": ORIGINAL,
    },
    "gemma2": {
        "model_type": "gemma2",
        **shape(hidden=112, heads=4, kv_heads=2, head_size=256, mlp=400),
        "sliding_window": 24,
        "query_pre_attn_scalar": 100,
        "attn_logit_softcapping": 3.0,
        "final_logit_softcapping": 10.0,
    },
    "gemma3_text": {
        "model_type": "gemma3_text",
        **shape(hidden=96, heads=4, kv_heads=1, head_size=256, mlp=400),
        **gemma3_ropes(50_000.0, 500.0),
        "num_hidden_layers": 3,
        "sliding_window": 24,
        "sliding_window_pattern": 3,
    },
    "gemma3": {
        "model_type": "gemma3",
        "text_config": {
            **COMMON,
            **shape(hidden=80, heads=2, kv_heads=2, head_size=256, mlp=256),
            **gemma3_ropes(1e6, 1e4),
            "sliding_window": 40,
            "sliding_window_pattern": 2,
        },
        "vision_config": {
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
            "image_size": 4,
            "patch_size": 2,
            "vision_use_head": False,
        },
        "mm_tokens_per_image": 4,
        "eos_token_id": COMMON["eos_token_id"],
    },
    "phi3": {
        "model_type": "phi3",
        "hidden_size": 384,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "intermediate_size": 400,
        **rope(
            "longrope",
            partial_rotary_factor=0.75,
            short_factor=[1 + pair / 32 for pair in range(36)],
            long_factor=[1.0 + pair for pair in range(36)],
        ),
        "original_max_position_embeddings": ORIGINAL,
        "sliding_window": 72,
        "pad_token_id": None,
    },
    # On 3 ranks one has no head.
    "gptj": {"model_type": "gptj", "n_embd": 512, "n_head": 2, "n_inner": 400, "rotary_dim": 64},
    "gpt_neox": {
        "model_type": "gpt_neox",
        "hidden_size": 320,
        "num_attention_heads": 4,
        "intermediate_size": 400,
        **rope("dynamic", partial_rotary_factor=0.25, factor=4.0),
        "max_position_embeddings": ORIGINAL,
    },
    "gpt_neox_sequential": {
        "model_type": "gpt_neox",
        "hidden_size": 192,
        "num_attention_heads": 3,
        "intermediate_size": 384,
        **rope(
            "yarn",
            theta=500.0,
            partial_rotary_factor=0.5,
            factor=8.0,
            original_max_position_embeddings=ORIGINAL,
            beta_fast=6.0,
            beta_slow=0.5,
            mscale=2.0,
            mscale_all_dim=0.5,
            truncate=False,
        ),
        "use_parallel_residual": False,
        "attention_bias": False,
        "hidden_act": "gelu_fast",
    },
    "bloom": {"model_type": "bloom", "hidden_size": 320, "n_head": 5},
    "bloom_normalized_residual": {
        "model_type": "bloom",
        "hidden_size": 192,
        "n_head": 2,
        "apply_residual_connection_post_layernorm": True,
    },
    # On up to 3 ranks its experts are cut by columns.
    "mixtral": {
        "model_type": "mixtral",
        **shape(hidden=128, heads=6, kv_heads=2, head_size=64, mlp=1536),
        "num_local_experts": 4,
        "sliding_window": 40,
    },
    # Its experts are dealt out whole, and unevenly.
    "qwen3_moe": {
        "model_type": "qwen3_moe",
        **shape(hidden=128, heads=4, kv_heads=2, head_size=128, mlp=384),
        **rope("yarn", factor=8.0, original_max_position_embeddings=ORIGINAL),
        "num_hidden_layers": 3,
        "mlp_only_layers": [1],
        "num_experts": 5,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 256,
        "norm_topk_prob": True,
    },
    # On 3 ranks its 2 experts are cut by columns, and one rank has none.
    "qwen3_moe_sparse": {
        "model_type": "qwen3_moe",
        **shape(hidden=96, heads=3, kv_heads=1, head_size=64, mlp=256),
        "decoder_sparse_step": 2,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "moe_intermediate_size": 144,
        "use_sliding_window": True,
        "sliding_window": 40,
    },
}

Cases = list[dict[str, list[int]]]


def find_cases(model: PreTrainedModel) -> Cases:
    if not routing_margins.routers_of(model):
        return [find_case([model], length) for length in PROMPT_LENGTHS]
    prompts = [routing_margins.find_prompt([model], n, NEW_TOKENS) for n in PROMPT_LENGTHS]
    return [{"prompt": prompt, "answer": greedy(model, prompt, NEW_TOKENS)} for prompt in prompts]


def score_all(model: PreTrainedModel, cases: Cases) -> torch.Tensor:
    return torch.stack([score(model, **case) for case in cases])


def write_expected(recipe: Path, folder: Path) -> None:
    exact, rounded = load(folder, torch.float32), load(folder, torch.bfloat16)
    cases = find_cases(exact)
    for case in cases:
        routing_margins.require_same_routes(exact, rounded, case["prompt"] + case["answer"][:-1])
    logprobs = {"unquantized": score_all(exact, cases)}
    unpinned = score_all(load(folder, torch.float32, length=None), cases[:2])
    if not torch.equal(unpinned, logprobs["unquantized"][:2]):
        logprobs["original_length"] = unpinned
    arrays: dict[str, Any] = {name: values.numpy() for name, values in logprobs.items()}
    np.savez(recipe / "logprobs.npz", **arrays)

    (folder / "text.txt").write_text(random_text(), encoding="utf-8")
    windows = windows_of(folder / "text.txt", folder, CASE_WINDOW)
    expected = {
        **{f"{key}s": [case[key] for case in cases] for key in ("prompt", "answer")},
        "bfloat16_error": {
            "unquantized": error_of(score_all(rounded, cases), logprobs["unquantized"])
        },
        "perplexity": perplexity_of_model(load(folder, torch.float32, length=CASE_WINDOW), windows),
    }
    write_json(recipe / "expected.json", expected)

    write_json(
        folder / "config.json", older_config(json.loads((recipe / "config.json").read_text()))
    )
    if not torch.equal(score_all(load(folder, torch.float32), cases), logprobs["unquantized"]):
        raise SystemExit(f"transformers reads the older config of {recipe.name} otherwise")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONFIGS), help="default: all")
    torch.set_grad_enabled(False)
    for name in parser.parse_args().names:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            write_recipe(FAMILIES / name, CONFIGS[name], Path(scratch, "saved"))
            write_checkpoint(FAMILIES / name, Path(scratch, "filled"))
            write_expected(FAMILIES / name, Path(scratch, "filled"))


if __name__ == "__main__":
    main()
