"""Runs `weft quantize` and `weft perplexity`, and reads what is written with numpy alone."""

import json

import numpy as np

from harness import flags
from random_checkpoint import BFLOAT16, DATA, DTYPE_NAMES, FLOAT8, read_stored
from random_text import CASE_WINDOW

SCHEMES = ["int8", "fp8", "int4"]
CASES = DATA / "quantize"
DEFAULTS = {"device": "cpu", "threads": 1, "window": CASE_WINDOW}


def words(command, *paths, **options):
    return [command, *paths, *flags(**DEFAULTS | options)]


def report_of(build, command, *paths, **options):
    result = build.run(*words(command, *paths, json=True, **options))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def perplexity_of(build, model, text, **options):
    return report_of(build, "perplexity", model, text=text, **options)["perplexity"]


def transformers_perplexity(name):
    return json.loads((CASES / "perplexities.json").read_text())[name]


def contents(folder):
    """Every file under a folder, hidden ones too, and every folder."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def header_and_data(file):
    """Asserts what safetensors demands, and that every tensor is aligned."""
    content = file.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    assert header.pop("__metadata__") == {"format": "pt"}
    sizes = {name: dtype.itemsize for dtype, name in DTYPE_NAMES.items()}
    end = 0
    for entry in sorted(header.values(), key=lambda entry: entry["data_offsets"]):
        size = sizes[entry["dtype"]]
        assert (start + end) % size == 0
        assert entry["data_offsets"] == [end, end := end + size * np.prod(entry["shape"])]
    assert start + end == len(content)
    return header, content[start:]


def fp8_values(codes):
    exponent, fraction = (codes >> 3 & 15).astype(int), (codes & 7) / 8
    size = np.where(exponent > 0, np.ldexp(1 + fraction, exponent - 7), fraction / 64)
    return np.where(codes & 127 == 127, np.nan, np.where(codes & 128, -size, size))


def read_tensors(folder):
    tensors = {}
    for file in folder.glob("*.safetensors"):
        for name, values in read_stored(file).items():
            if values.dtype == BFLOAT16:
                values = (values.view("<u2").astype(np.uint32) << 16).view(np.float32)
            tensors[name] = fp8_values(values.view("u1")) if values.dtype == FLOAT8 else values
    return tensors


def codes_and_scales(tensors, name):
    """Of the weight `name`, both in its shape."""
    codes = tensors.get(name)
    if codes is None:
        nibbles = tensors[name + "_packed"][..., None] >> np.arange(0, 32, 4) & 15
        codes = nibbles.reshape(tensors[name + "_shape"]) - 8
    scales = tensors[name + "_scale"].astype(float)
    return codes.astype(float), scales.repeat(codes.shape[1] // scales.shape[1], axis=1)


def weight_of(tensors, name):
    return np.multiply(*codes_and_scales(tensors, name))
