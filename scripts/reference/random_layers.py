"""Quantized linear layers in no format's layout, with codes and scales that follow from hashes."""

import hashlib
import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from random_checkpoint import Tensor

Integers = NDArray[np.integer]

WHOLE = 0
# The outputs and inputs that share a scale.
TENSOR, CHANNEL, BLOCK = (WHOLE, WHOLE), (1, WHOLE), (128, 128)
FP8_MAX = 448
MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 16}

_EXPONENTS, _MANTISSAS = np.divmod(np.arange(0x7F), 8)
FP8_MAGNITUDES = np.ldexp(_MANTISSAS + 8.0 * (_EXPONENTS > 0), np.maximum(_EXPONENTS, 1) - 10)


@dataclass(frozen=True)
class Inputs:
    """How a layer's activations are quantized. Their type is that of its weights."""

    scaling: Literal["token", "group", "static"]
    symmetric: bool = True
    # Calibration finds one scale for all the layers that read the same rows.
    own_scale: bool = False


@dataclass(frozen=True)
class Scheme:
    type: Literal["int", "fp8", "table"]
    bits: int
    block: tuple[int, int]
    inputs: Inputs | None = None
    symmetric: bool = True
    act_order: bool = False
    # GPTQ's first format stores zero - 1, and its writers disagree on what to make of -1.
    lowest_zero: int = 0


@dataclass
class Layer:
    scheme: Scheme
    codes: Integers  # [N, K]: unsigned integers, FP8's bits, or indices into a row of `scales`.
    scales: Tensor  # [blocks of outputs, groups], or the tables [N, 16].
    zeros: Integers  # Shaped as the scales, in the codes' range.
    groups: Integers  # [K]: each input's group.
    input_scale: float = 1
    input_zero: int = 0

    def factors(self) -> tuple[Tensor, Tensor]:
        """Two arrays [N, K] whose product is the weights. Only the second needs rounding."""
        outputs = np.arange(len(self.codes))[:, None]
        if self.scheme.type == "table":
            return np.ones(self.codes.shape, np.float32), self.scales[outputs, self.codes]
        blocks = outputs // (self.scheme.block[0] or len(outputs)), self.groups
        if self.scheme.type == "fp8":
            values = FP8_MAGNITUDES[self.codes & 0x7F] * np.where(self.codes & 0x80, -1, 1)
        else:
            values = self.codes - self.zeros[blocks]
        return values.astype(np.float32), self.scales[blocks]

    def weights(self) -> Tensor:
        values, scales = self.factors()
        return values * scales


def random_integers(key: str, shape: tuple[int, ...], low: int, high: int) -> Integers:
    """From low to high - 1, for ranges of up to 2^16."""
    digest = hashlib.shake_128(key.encode()).digest(2 * math.prod(shape))
    return low + np.frombuffer(digest, "<u2").reshape(shape).astype(np.int32) % (high - low)


def random_near_middle(
    key: str, shape: tuple[int, ...], low: int, high: int, reach: int
) -> Integers:
    """One in 16 is from the whole range, and the others within `reach` of high / 2.

    Weights whose mean is far from 0 would make a few positions far more sensitive than the rest.
    """
    near = random_integers(key, shape, high // 2 - reach, high // 2 + reach + 1)
    rare = random_integers(f"{key} rare", shape, 0, 16) == 0
    return np.where(rare, random_integers(f"{key} anywhere", shape, low, high), near)


def random_scales(key: str, shape: tuple[int, ...], near: float, dtype: str) -> Tensor:
    """Within a factor of two of `near`, and exact in the dtype."""
    steps = 1 << MANTISSA_BITS[dtype]
    choices = 1 + np.arange(steps * 2 // 5, dtype=np.float32) / steps
    if dtype == "float32":
        # Those that transformers finds again from the largest weight of an FP8 block.
        choices = choices[1 / (1 / (FP8_MAX * choices) * FP8_MAX) == choices]
    mantissas = choices[random_integers(key, shape, 0, len(choices))]
    exponents = round(math.log2(near)) + random_integers(f"{key} exponent", shape, -1, 1)
    return np.asarray(np.ldexp(mantissas, exponents), np.float32)


def random_fp8(key: str, shape: tuple[int, int]) -> Integers:
    """Signed squares, which reach from the subnormal values to the largest."""
    draws = random_integers(key, shape, -(1 << 15), 1 << 15)
    magnitudes = np.searchsorted(FP8_MAGNITUDES, FP8_MAX * (draws / (1 << 15)) ** 2)
    return magnitudes + 0x80 * (draws < 0)


def random_layer(name: str, shape: tuple[int, int], scheme: Scheme, scale_dtype: str) -> Layer:
    outputs, inputs = shape
    # As in random_tensor, activations keep a deviation near 1, and logits one near 3.
    deviation = (3.5 if name == "lm_head" else 1.3) / math.sqrt(inputs)
    levels = 1 << scheme.bits
    rows, columns = scheme.block[0] or outputs, scheme.block[1] or inputs
    blocks = (-(-outputs // rows), -(-inputs // columns))

    groups = np.arange(inputs) // columns
    if scheme.act_order:
        groups = groups[
            random_integers(f"{name} order", (inputs,), 0, 1 << 16).argsort(stable=True)
        ]
    zeros: Integers = np.full(blocks, levels // 2)
    if not scheme.symmetric:
        zeros = random_near_middle(f"{name} zeros", blocks, scheme.lowest_zero, levels, levels // 8)
    if scheme.type == "fp8":
        codes, spread = random_fp8(name, shape), FP8_MAX / math.sqrt(5)
    else:
        codes = random_near_middle(name, shape, 0, levels, levels // 2 - 1)
        spread = levels / math.sqrt(12)
    if scheme.type == "table":
        signs = 2 * random_integers(f"{name} signs", (outputs, levels), 0, 2) - 1
        scales = random_scales(f"{name} table", signs.shape, deviation, scale_dtype)
        scales *= signs.astype(np.float32)
    else:
        scales = random_scales(f"{name} scales", blocks, deviation / spread, scale_dtype)

    layer = Layer(scheme, codes, scales, zeros, groups)
    if scheme.inputs and scheme.inputs.scaling == "static":
        key = name if scheme.inputs.own_scale else re.sub(r"\.([qkv]|gate|up)_proj", "", name)
        # The rarest activations saturate.
        step = 8 / (FP8_MAX if scheme.type == "fp8" else 127)
        layer.input_scale = float(random_scales(f"{key} input", (), step, scale_dtype))
        if not scheme.inputs.symmetric:
            layer.input_zero = int(random_integers(f"{key} input zero", (), -90, -20))
    return layer


def random_cache_scales(name: str, shape: tuple[int, ...], scale_dtype: str) -> Tensor:
    """So small that much saturates. Otherwise FP8 would hardly notice a wrong scale."""
    return random_scales(name, shape, 1.75 / FP8_MAX, scale_dtype)
