"""A Llama's tensors, read from a checkpoint or made up, and an int8 checkpoint of the latter."""

import functools
import json
import math
import random
import struct
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist

from .programs import FailedError, Json
from .tokenizer import made_up_tokenizer

DEVIATION = 0.02  # What transformers initializes weights with.
INT8_DEVIATION = 40
# Drawing billions of values would take minutes, so one draw is repeated. No width divides a prime.
DRAWS = 4_194_301
SHARDS = 8  # Written side by side.


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str  # As safetensors spells it.
    shape: tuple[int, ...]
    data: Iterable[bytes | memoryview]  # To be read once.

    @property
    def size(self) -> int:
        return math.prod(self.shape) * {"I8": 1, "BF16": 2, "F32": 4}[self.dtype]


def read_config(model: Path) -> Json:
    config: Json = json.loads((model / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("attention_bias") or config.get("mlp_bias"):
        raise FailedError(f"{model} is not a Llama without biases")
    heads = config["num_attention_heads"]
    return {"head_dim": config["hidden_size"] // heads, "num_key_value_heads": heads} | config


def shapes(config: Json) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, hidden = config["hidden_size"], config["intermediate_size"]
    query = config["num_attention_heads"] * config["head_dim"]
    kv = config["num_key_value_heads"] * config["head_dim"]
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (query, width),
        "self_attn.k_proj": (kv, width),
        "self_attn.v_proj": (kv, width),
        "self_attn.o_proj": (width, query),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for index in range(config["num_hidden_layers"]):
        for module, shape in layer.items():
            yield f"model.layers.{index}.{module}.weight", shape
    yield "model.norm.weight", (width,)
    if not config.get("tie_word_embeddings"):
        yield "lm_head.weight", (config["vocab_size"], width)


def bfloat16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


@functools.cache
def normal_draws(dtype: str) -> memoryview:
    """Each random byte picks one of 256 equally likely quantiles."""
    picks = random.Random(0).randbytes(DRAWS)
    quantiles = [NormalDist().inv_cdf((i + 0.5) / 256) for i in range(256)]
    codes = [
        struct.pack("b", round(x * INT8_DEVIATION)) if dtype == "I8" else bfloat16(x * DEVIATION)
        for x in quantiles
    ]
    size = len(codes[0])
    draws = bytearray(DRAWS * size)
    for byte in range(size):
        draws[byte::size] = picks.translate(bytes(code[byte] for code in codes))
    return memoryview(draws)


def normal_tensor(name: str, dtype: str, shape: tuple[int, ...]) -> Tensor:
    draws = normal_draws(dtype)
    size = len(draws) // DRAWS

    def pieces() -> Iterator[memoryview]:
        start, left = zlib.crc32(name.encode()) % DRAWS * size, math.prod(shape) * size
        while piece := draws[start : start + left]:
            yield piece
            start, left = 0, left - len(piece)

    return Tensor(name, dtype, shape, pieces())


def random_tensors(config: Json, *, int8: bool = False) -> Iterator[Tensor]:
    for name, shape in shapes(config):
        if len(shape) == 1:
            yield Tensor(name, "BF16", shape, [bfloat16(1) * shape[0]])
        elif int8 and "_proj" in name:
            yield normal_tensor(name, "I8", shape)
            scales = struct.pack("<f", DEVIATION / INT8_DEVIATION) * shape[0]
            yield Tensor(f"{name}_scale", "F32", (shape[0], 1), [scales])
        else:
            yield normal_tensor(name, "BF16", shape)


def stored_tensors(model: Path) -> Iterator[Tensor]:
    for path in sorted(model.glob("model*.safetensors")):
        data = memoryview(path.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(bytes(data[8:start]))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise FailedError(f"{path}: {name} is {entry['dtype']}, not BF16")
            begin, end = entry["data_offsets"]
            yield Tensor(name, "BF16", tuple(entry["shape"]), [data[start + begin : start + end]])


def write_safetensors(path: Path, tensors: list[Tensor]) -> None:
    entries, end = {}, 0
    for tensor in tensors:
        offsets = [end, end := end + tensor.size]
        entries[tensor.name] = {
            "dtype": tensor.dtype,
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for tensor in tensors:
            file.writelines(tensor.data)


def write_int8_checkpoint(config: Json, folder: Path) -> int:
    """W8A8, in the layout of compressed-tensors. Returns the bytes of its tensors."""
    numbers = {"num_bits": 8, "type": "int", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": numbers | {"strategy": "channel", "dynamic": False},
        "input_activations": numbers | {"strategy": "token", "dynamic": True},
    }
    quantization = {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    }
    tensors = sorted(random_tensors(config, int8=True), key=lambda tensor: -tensor.size)
    shards = {
        f"model-{i + 1:05}-of-{SHARDS:05}.safetensors": tensors[i::SHARDS] for i in range(SHARDS)
    }
    index = {tensor.name: name for name, shard in shards.items() for tensor in shard}
    for name, content in {
        "config.json": config | {"quantization_config": quantization},
        "model.safetensors.index.json": {"weight_map": index},
        "tokenizer.json": made_up_tokenizer(config["vocab_size"]),
    }.items():
        (folder / name).write_text(json.dumps(content))
    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(write_safetensors, [folder / name for name in shards], shards.values()))
    return sum(tensor.size for tensor in tensors)
