"""Makes the integration tests' expected values with transformers, under tests/data.

Needs the `reference` group of pyproject.toml. docs/testing.md describes the files.
"""

import hashlib
import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import sharded_quantization
from random_checkpoint import DATA, RECIPES, write_checkpoint, write_json

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL_PROMPTS = [
    "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n",
    "def fibonacci(n):\n    if n < 2:\n        return n\n",
    "A loom holds the warp under tension while the weaver passes the weft over and under it, row"
    " after row, from one edge of the cloth to the other. In 1804, Joseph Marie Jacquard",
]
REAL_NEW_TOKENS = 12
REAL_ALTERNATIVES = 5

VOCAB_SIZE = 333
COMMON = {
    "vocab_size": VOCAB_SIZE,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "bos_token_id": VOCAB_SIZE - 1,
    "eos_token_id": VOCAB_SIZE - 1,
}


def shape(hidden: int, heads: int, kv_heads: int, head_size: int, mlp: int) -> dict[str, int]:
    return {
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "intermediate_size": mlp,
    }


CONFIGS: dict[str, dict[str, Any]] = {
    "llama": {
        "model_type": "llama",
        **shape(hidden=144, heads=9, kv_heads=3, head_size=64, mlp=656),
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 50_000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "llama_28_heads": {
        "model_type": "llama",
        **shape(hidden=112, heads=28, kv_heads=4, head_size=64, mlp=512),
        "tie_word_embeddings": True,
    },
    "mistral": {
        "model_type": "mistral",
        **shape(hidden=128, heads=8, kv_heads=2, head_size=128, mlp=336),
        "sliding_window": 40,
    },
    "qwen2": {
        "model_type": "qwen2",
        **shape(hidden=448, heads=7, kv_heads=1, head_size=64, mlp=528),
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 72,
        "max_window_layers": 1,
    },
    # Two heads and two units of MLP columns leave some of 3 or 4 ranks with nothing.
    "qwen3": {
        "model_type": "qwen3",
        **shape(hidden=96, heads=2, kv_heads=1, head_size=128, mlp=256),
        "attention_bias": True,
    },
    "gpt2": {"model_type": "gpt2", "n_embd": 192, "n_head": 3},
}

# One token; an answer that crosses the end of a KV block; several blocks, past every window.
PROMPT_LENGTHS = [1, 30, 107]
NEW_TOKENS = 5
INT8_RANKS = [1, 2, 4]
# The likeliest token's least lead. Several times bfloat16's usual error, so that a server in any
# precision seldom leaves the reference's answer.
MIN_LEAD = 0.5
# Of the tests' servers.
MAX_MODEL_LEN = 256


def pin_frequencies(model: PreTrainedModel, length: int) -> None:
    """Gives every sequence those of `length` tokens, as --max-model-len does."""
    for module in model.modules():
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            compute = ROPE_INIT_FUNCTIONS[module.rope_type]
            module.inv_freq, module.attention_scaling = compute(module.config, seq_len=length)
            module.rope_type = "default"


def load(
    source: Path | str,
    dtype: torch.dtype,
    int8_ranks: int | None = None,
    length: int | None = MAX_MODEL_LEN,
) -> PreTrainedModel:
    model = AutoModelForCausalLM.from_pretrained(
        source, dtype=dtype, attn_implementation="eager", experts_implementation="eager"
    )
    if length:
        pin_frequencies(model, length)
    if int8_ranks:
        sharded_quantization.quantize(model, "int8", int8_ranks)
    return model


def score(model: PreTrainedModel, prompt: Sequence[int], answer: Sequence[int]) -> torch.Tensor:
    """The distribution from which each token of the answer came, in log-probabilities."""
    logits = model(torch.tensor([[*prompt, *answer[:-1]]])).logits[0, len(prompt) - 1 :]
    return logits.float().log_softmax(dim=-1)


def greedy(model: PreTrainedModel, prompt: Sequence[int], count: int) -> list[int]:
    answer: list[int] = []
    inputs, cache = list(prompt), None
    for _ in range(count):
        output = model(torch.tensor([inputs]), past_key_values=cache, use_cache=True)
        inputs, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        answer += inputs
    return answer


def least_lead(logprobs: torch.Tensor, answer: Sequence[int]) -> float:
    chosen = torch.tensor(answer)[:, None]
    rivals = logprobs.scatter(1, chosen, -torch.inf).amax(dim=1, keepdim=True)
    return float((logprobs.gather(1, chosen) - rivals).min())


def find_case(models: Sequence[PreTrainedModel], length: int) -> dict[str, list[int]]:
    """The first random prompt that all the models answer alike, clearly and not with one token."""
    for attempt in itertools.count():
        digest = hashlib.shake_128(f"{length} {attempt}".encode()).digest(2 * length)
        prompt = [int(word) % VOCAB_SIZE for word in np.frombuffer(digest, "<u2")]
        answer = greedy(models[0], prompt, NEW_TOKENS)
        leads = (least_lead(score(model, prompt, answer), answer) for model in models)
        if len(set(answer)) > 1 and all(lead >= MIN_LEAD for lead in leads):
            break
    return {"prompt": prompt, "answer": answer}


def write_recipe(recipe: Path, settings: Mapping[str, Any], scratch: Path) -> None:
    common = {} if "text_config" in settings else COMMON
    config = AutoConfig.for_model(**common | dict(settings))
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(scratch)
    recipe.mkdir(parents=True, exist_ok=True)
    (recipe / "config.json").write_text((scratch / "config.json").read_text())
    with safe_open(scratch / "model.safetensors", "pt") as saved:
        names = saved.keys()
        write_json(recipe / "tensors.json", {n: saved.get_slice(n).get_shape() for n in names})


def error_of(actual: torch.Tensor, expected: torch.Tensor) -> dict[str, float]:
    error = actual - expected
    return {"max": error.abs().max().item(), "rms": error.square().mean().sqrt().item()}


def write_expected(recipe: Path, folder: Path) -> None:
    variants = {"unquantized": None} | {f"int8_tp{ranks}": ranks for ranks in INT8_RANKS}
    exact = {name: load(folder, torch.float32, ranks) for name, ranks in variants.items()}
    cases = [find_case(list(exact.values()), length) for length in PROMPT_LENGTHS]

    logprobs: dict[str, Any] = {}
    errors = {}
    for name, ranks in variants.items():
        rounded = load(folder, torch.bfloat16, ranks)
        expected = torch.stack([score(exact[name], **case) for case in cases])
        logprobs[name] = expected.numpy()
        errors[name] = error_of(torch.stack([score(rounded, **case) for case in cases]), expected)
    np.savez(recipe / "logprobs.npz", **logprobs)
    columns = {f"{key}s": [case[key] for case in cases] for key in ("prompt", "answer")}
    write_json(recipe / "expected.json", {**columns, "bfloat16_error": errors})


def write_real_model_cases() -> None:
    model = load(REAL_MODEL, torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(REAL_MODEL)
    cases = {}
    for text in REAL_PROMPTS:
        prompt = tokenizer(text).input_ids
        answer = greedy(model, prompt, REAL_NEW_TOKENS)
        logprobs = score(model, prompt, answer)
        if least_lead(logprobs, answer) < 0.01:
            raise SystemExit(f"the answer to {text!r} hangs on a near tie; choose another prompt")
        top = logprobs.topk(REAL_ALTERNATIVES)
        cases[text] = {
            "prompt": prompt,
            "answer": answer,
            "text": tokenizer.decode(answer, skip_special_tokens=True),
            "top_ids": top.indices.tolist(),
            "top_logprobs": top.values.double().round(decimals=5).tolist(),
        }
    write_json(DATA / "smollm2.json", cases)


def main() -> None:
    torch.set_grad_enabled(False)
    for name, settings in CONFIGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            write_recipe(RECIPES / name, settings, Path(scratch, "saved"))
            write_checkpoint(RECIPES / name, Path(scratch, "filled"))
            write_expected(RECIPES / name, Path(scratch, "filled"))
    write_real_model_cases()


if __name__ == "__main__":
    main()
