"""Times llama.cpp on the same weights, as GGUF files without a tokenizer."""

import re
import shutil
import statistics
import struct
from collections.abc import Iterable
from pathlib import Path

from .programs import Json, SkippedError, json_of, output_of
from .weights import Tensor

ALIGNMENT = 32
NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}
TYPES = {"F32": 0, "BF16": 30}


def text(words: str) -> bytes:
    return struct.pack("<Q", len(words.encode())) + words.encode()


def typed(value: float | str) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def converted(tensor: Tensor, head_size: int) -> Tensor:
    module = tensor.name.split(".")[-2]
    layer = re.search(r"layers\.(\d+)", tensor.name)
    name = (f"blk.{layer[1]}." if layer else "") + NAMES[module] + ".weight"
    if len(tensor.shape) == 1:
        halves, floats = b"".join(tensor.data), bytearray(2 * tensor.size)
        floats[2::4], floats[3::4] = halves[::2], halves[1::2]
        return Tensor(name, "F32", tensor.shape, [bytes(floats)])

    # llama.cpp rotates neighbours, where the checkpoint pairs the two halves of a head.
    def paired_rows() -> Iterable[bytes]:
        data, size = b"".join(tensor.data), 2 * tensor.shape[1]
        for row in range(tensor.shape[0]):
            place = row % head_size
            source = row - place + place // 2 + place % 2 * head_size // 2
            yield data[source * size : (source + 1) * size]

    rotated = module in ("q_proj", "k_proj")
    return Tensor(name, tensor.dtype, tensor.shape, paired_rows() if rotated else tensor.data)


def write_gguf(config: Json, stored: Iterable[Tensor], path: Path) -> None:
    rope = config.get("rope_parameters") or config
    facts = {
        "general.architecture": "llama",
        "tokenizer.ggml.model": "none",
        "llama.vocab_size": config["vocab_size"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.key_length": config["head_dim"],
        "llama.attention.value_length": config["head_dim"],
        "llama.attention.layer_norm_rms_epsilon": float(config["rms_norm_eps"]),
        "llama.rope.freq_base": float(rope.get("rope_theta", 10_000)),
    }
    tensors = [converted(tensor, config["head_dim"]) for tensor in stored]
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(facts)))
        file.writelines(text(key) + typed(value) for key, value in facts.items())
        offset = 0
        for tensor in tensors:
            sides = tensor.shape[::-1]
            file.write(text(tensor.name))
            file.write(
                struct.pack(f"<I{len(sides)}QIQ", len(sides), *sides, TYPES[tensor.dtype], offset)
            )
            offset += tensor.size + -tensor.size % ALIGNMENT
        for tensor in tensors:
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.writelines(tensor.data)
        file.write(bytes(-file.tell() % ALIGNMENT))


class LlamaCpp:
    def __init__(self, folder: Path | None, *, on_gpu: bool):
        def find(name: str) -> str:
            if program := shutil.which(name, path=folder):
                return program
            raise SkippedError(f"{name} is not in {folder or 'PATH'}")

        self._bench, self._quantize = find("llama-bench"), find("llama-quantize")
        self._on_gpu = on_gpu
        self.version = self.device = ""  # Known once it has run.
        if on_gpu and not re.search(r"^ +\w+\d:", output_of(self._bench, "--list-devices"), re.M):
            raise SkippedError(f"{self._bench} finds no GPU")

    def quantize(self, model: Path, kind: str) -> Path:
        path = model.with_stem(kind)
        output_of(self._quantize, model, path, kind)
        return path

    def prefill(self, model: Path, tokens: int, repeats: int, threads: int | None = None) -> float:
        """The better of its default batch and the whole prompt at once."""
        batches = ",".join(map(str, {min(512, tokens), tokens}))
        return self._best(
            model, repeats, threads, "-p", tokens, "-n", 0, "-b", tokens, "-ub", batches
        )

    def decode(
        self, model: Path, context: int, tokens: int, repeats: int, threads: int | None = None
    ) -> float:
        return self._best(model, repeats, threads, "-p", 0, "-n", tokens, "-d", context)

    def _best(self, model: Path, repeats: int, threads: int | None, *test: object) -> float:
        """The better of flash attention on and off."""
        place = ["-ngl", 999] if self._on_gpu else ["-ngl", 0, "-dev", "none"]
        place += ["-t", threads] if threads else []
        runs = json_of(
            self._bench, "-m", model, *place, "-fa", "0,1", "-r", repeats, "-o", "json", *test
        )
        self.version = runs[0]["build_commit"]
        self.device = runs[0]["gpu_info" if self._on_gpu else "cpu_info"]
        return max(float(statistics.median(run["samples_ts"])) for run in runs)
