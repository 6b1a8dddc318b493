"""Each format's tensors for one layer, by the names that follow the layer's own.

pack_formats.py proves these against the formats' libraries.
"""

from collections.abc import Callable

import numpy as np

from random_checkpoint import FLOAT8, Stored, Tensor, to_bfloat16
from random_layers import TENSOR, Integers, Layer

Layout = Callable[[Layer], dict[str, Stored]]

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def to_dtype(tensor: Tensor, dtype: str) -> Stored:
    return to_bfloat16(tensor) if dtype == "bfloat16" else np.asarray(tensor, dtype)


def pack_rows(codes: Integers, bits: int) -> Stored:
    """Each row becomes a string of bits, the lowest first, in int32 words."""
    octets = np.ascontiguousarray(codes, np.uint8)[..., None]
    string = np.unpackbits(octets, axis=-1, count=bits, bitorder="little").reshape(len(codes), -1)
    string = np.pad(string, [(0, 0), (0, -string.shape[1] % 32)])
    return np.packbits(string, axis=-1, bitorder="little").view("<i4")


def fp8_weights(layer: Layer) -> Stored:
    return layer.codes.astype(np.uint8).view(FLOAT8)


def has_static_inputs(layer: Layer) -> bool:
    return layer.scheme.inputs is not None and layer.scheme.inputs.scaling == "static"


def compressed_tensors(layer: Layer) -> dict[str, Stored]:
    scheme = layer.scheme
    shape = (1,) if scheme.block == TENSOR else layer.scales.shape
    tensors = {"weight_scale": to_bfloat16(layer.scales.reshape(shape))}
    if scheme.type == "fp8":
        tensors["weight"] = fp8_weights(layer)
    elif scheme.inputs:
        tensors["weight"] = (layer.codes - 128).astype(np.int8)
        if not scheme.symmetric:
            tensors["weight_zero_point"] = (layer.zeros - 128).astype(np.int8).reshape(shape)
    else:
        tensors["weight_packed"] = pack_rows(layer.codes, scheme.bits)
        tensors["weight_shape"] = np.array(layer.codes.shape, np.int64)
        if not scheme.symmetric:
            tensors["weight_zero_point"] = pack_rows(layer.zeros.T, scheme.bits).T
    if scheme.act_order:
        tensors["weight_g_idx"] = layer.groups.astype(np.int32)
    if has_static_inputs(layer):
        tensors["input_scale"] = to_bfloat16(np.array([layer.input_scale]))
        if layer.input_zero:
            tensors["input_zero_point"] = np.array([layer.input_zero], np.int8)
    return tensors


def fp8(layer: Layer) -> dict[str, Stored]:
    """Also ModelOpt's."""
    if layer.scheme.block != TENSOR:
        return {"weight": fp8_weights(layer), "weight_scale_inv": layer.scales}
    tensors = {"weight": fp8_weights(layer), "weight_scale": layer.scales.reshape(())}
    if has_static_inputs(layer):
        tensors["input_scale"] = np.array(layer.input_scale, np.float32)
    return tensors


def awq(layer: Layer) -> dict[str, Stored]:
    def pack(codes: Integers) -> Stored:
        interleaved = codes.T.reshape(-1, 8)[:, AWQ_ORDER]
        return pack_rows(interleaved.reshape(codes.T.shape), 4)

    scales = layer.scales.T.astype(np.float16)
    return {"qweight": pack(layer.codes), "qzeros": pack(layer.zeros), "scales": scales}


def gptq_v2(layer: Layer) -> dict[str, Stored]:
    return {
        "qweight": pack_rows(layer.codes, layer.scheme.bits).T,
        "qzeros": pack_rows(layer.zeros.T, layer.scheme.bits),
        "scales": layer.scales.T.astype(np.float16),
        "g_idx": layer.groups.astype(np.int32),
    }


def gptq(layer: Layer) -> dict[str, Stored]:
    """GPTQModel subtracts from whole words, so that a zero point of 0 borrows from the next."""
    bits, tensors = layer.scheme.bits, gptq_v2(layer)
    if bits == 3:
        return tensors | {"qzeros": pack_rows(layer.zeros.T - 1, bits)}
    return tensors | {"qzeros": tensors["qzeros"] - pack_rows(np.ones_like(layer.zeros.T), bits)}


def marlin(layer: Layer) -> dict[str, Stored]:
    outputs, inputs = layer.codes.shape
    row, word, nibble = np.ogrid[: inputs // 16, : 2 * outputs, :8]
    thread = word % 128 // 4
    k = 16 * row + 2 * (thread % 4) + 8 * (nibble % 2) + nibble // 4
    n = 64 * (word // 128) + 16 * (word % 4) + thread // 4 + 8 * (nibble // 2 % 2)
    slot = np.arange(outputs)
    if layer.scheme.block[1]:
        columns = slot // 64 * 64 + slot % 64 // 8 + 8 * (slot % 8)
    else:
        columns = slot // 32 * 32 + 2 * (slot % 32 // 8) + 8 * (slot % 8 // 2) + slot % 2
    return {
        "B": pack_rows(layer.codes[n, k].reshape(inputs // 16, -1), 4),
        "s": layer.scales[columns].T.astype(np.float16),
    }


def squeezellm(layer: Layer) -> dict[str, Stored]:
    return {"qweight": pack_rows(layer.codes, 4).T, "lookup_table": layer.scales.astype(np.float16)}
