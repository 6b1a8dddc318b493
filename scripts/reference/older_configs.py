"""Respells a config of transformers 5 as its family's published checkpoints have it.

make_family_cases.py checks that transformers reads both alike.
"""

from typing import Any

GEMMA3_DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
    "attn_logit_softcapping": None,
    "final_logit_softcapping": None,
    "tie_word_embeddings": True,
}
RENAMED = {
    "bloom": {"hidden_size": "n_embed", "n_head": "num_attention_heads"},
    "gpt_neox": {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"},
    "qwen3_moe": {"num_local_experts": "num_experts"},
    "gemma3_text": {"_sliding_window_pattern": "sliding_window_pattern"},
}


def older_config(config: dict[str, Any]) -> dict[str, Any]:
    older = {key: value for key, value in config.items() if key != "layer_types"}
    family = older["model_type"]
    if "text_config" in older:
        text = older_config(older["text_config"]).items()
        older["text_config"] = dict(item for item in text if item not in GEMMA3_DEFAULTS.items())
    if rope := older.pop("rope_parameters", None):
        if "sliding_attention" in rope:
            older["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = dict(rope.get("full_attention", rope))
        older |= {
            key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope
        }
        if family != "gemma3_text":
            rope["type"] = rope.pop("rope_type").replace("longrope", "su")
        older["rope_scaling"] = None if rope.get("type") == "default" else rope
    renamed = RENAMED.get(family, {}) | {"dtype": "torch_dtype"}
    return {renamed.get(key, key): value for key, value in older.items()}
