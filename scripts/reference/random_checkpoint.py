"""Writes the small random checkpoints that the tests serve and that transformers scored.

A recipe is a folder with transformers' config.json and, in tensors.json, the names and shapes that
it saves. The values follow from a hash of each name, so no weights are committed and no random
number generator has to stay the same.
"""

import hashlib
import itertools
import json
import math
import shutil
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[np.floating]
# As a file holds it. The types that numpy lacks are records of their bits.
Stored = NDArray[Any]
BFLOAT16 = np.dtype([("bfloat16", "<u2")])
FLOAT8 = np.dtype([("e4m3", "u1")])
DTYPE_NAMES: dict[np.dtype[Any], str] = {
    BFLOAT16: "BF16",
    FLOAT8: "F8_E4M3",
    np.dtype("<f2"): "F16",
    np.dtype("<f4"): "F32",
    np.dtype("i1"): "I8",
    np.dtype("<i4"): "I32",
    np.dtype("<i8"): "I64",
}

DATA = Path(__file__).resolve().parents[2] / "tests" / "data"
RECIPES = DATA / "checkpoints"
FAMILIES = DATA / "families"
END_OF_TEXT = "<|end|>"


def random_tensor(name: str, shape: Sequence[int]) -> Tensor:
    """Values of 8 significant bits, which bfloat16 and float16 both hold exactly."""
    digest = hashlib.shake_128(name.encode()).digest(math.prod(shape))
    octets = np.frombuffer(digest, np.uint8).reshape(shape).astype(np.float32)
    # A ratio of odd numbers times 127 never ends in .5, so int8 weights do not depend on how a
    # tie is reached.
    uniform = (2 * octets - 255) / 256
    if name.endswith(".bias"):
        return uniform / 2
    if len(shape) == 1:
        return 0.5 + octets // 2 / 128
    inputs = shape[0] if ".c_" in name else shape[1]  # GPT-2's layers are [in, out].
    # Activations keep a deviation near 1, and logits one near 3, so that some token stands out.
    gain = 2 if ".layers." in name or ".h." in name else 5
    return uniform * math.ldexp(1, round(math.log2(gain / math.sqrt(inputs))))


def random_tensors(recipe: Path) -> dict[str, Tensor]:
    shapes = json.loads((recipe / "tensors.json").read_text())
    tensors = {name: random_tensor(name, shape) for name, shape in shapes.items()}
    family = json.loads((recipe / "config.json").read_text())["model_type"]
    is_gemma = family.startswith("gemma")
    for name in tensors:
        # Their embeddings are large and tied, so each token would predict only itself.
        if (is_gemma or family == "bloom") and name.endswith((".norm.weight", "ln_f.weight")):
            gains = tensors[name]
            tensors[name] = np.where(gains < 1, gains, 0.5 - gains)
        if is_gemma and name.endswith("norm.weight"):
            tensors[name] = tensors[name] - 1
        # Routers then see more of the token, and less of what the layers before them rounded.
        if family in ("mixtral", "qwen3_moe") and "embed_tokens" in name:
            tensors[name] = tensors[name] * 16
    return tensors


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    inner: dict[str, Any] = config.get("text_config", config)
    return inner


def to_bfloat16(tensor: Tensor) -> Stored:
    """Drops the low bits, so the values should need none."""
    words = np.asarray(tensor, np.float32).view(np.uint32)
    return np.asarray(words >> 16, "<u2").view(BFLOAT16)


def write_stored(path: Path, tensors: Mapping[str, Stored]) -> None:
    """Writes safetensors. That package's own writer has only numpy's types."""
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, tensor in tensors.items():
        begin = len(data)
        data += tensor.tobytes()
        dtype = DTYPE_NAMES[tensor.dtype]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_stored(path: Path) -> dict[str, Stored]:
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    dtypes = {name: dtype for dtype, name in DTYPE_NAMES.items()}
    data = np.frombuffer(content, np.uint8, offset=start)
    return {
        name: data[slice(*entry["data_offsets"])]
        .view(dtypes[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


def write_safetensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    write_stored(path, {name: to_bfloat16(tensor) for name, tensor in tensors.items()})


def write_json(path: Path, entries: Mapping[str, object]) -> None:
    """One entry to a line, which keeps the files short and their diffs readable."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_tokenizer(path: Path, vocab_size: int) -> None:
    """A byte-level BPE: id b is byte b, then come pairs of letters, and last END_OF_TEXT."""
    stand_ins = map(chr, itertools.count(0x100))
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    alphabet = [chr(byte) if byte in visible else next(stand_ins) for byte in range(256)]
    merges = list(itertools.product(string.ascii_lowercase, repeat=2))[: vocab_size - 257]
    tokens = alphabet + [left + right for left, right in merges]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": len(tokens), "content": END_OF_TEXT, "special": True, **flags}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": merges},
    }
    path.write_text(json.dumps(tokenizer))


def write_checkpoint(recipe: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(recipe / "config.json", folder / "config.json")
    write_safetensors(folder / "model.safetensors", random_tensors(recipe))
    config = json.loads((recipe / "config.json").read_text())
    write_tokenizer(folder / "tokenizer.json", text_config(config)["vocab_size"])
