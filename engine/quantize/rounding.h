// Rounds a row of weights to the codes and scales that compressed-tensors stores. A scale is
// rounded to its dtype before the codes are chosen, and is never 0, since the library divides by
// it.
#pragma once

#include <cstddef>
#include <span>

#include "weft/kernels/core/dtype.h"

namespace weft::quantize {

// In place, to the nearest values of a float dtype.
void round_to(DType dtype, std::span<float> values);

// To int8 or FP8, with the largest magnitude at the end of the range. Returns the scale, and spoils
// the weights.
float round_to_bytes(std::span<float> weights, DType code_dtype, DType scale_dtype,
                     std::byte* codes);

// To codes from -8 to 7, stored plus 8 and low half first, in as many equal groups as there are
// scales. Each scale is the one of a few that gives the least sum of importance * error^2.
void round_to_nibbles(std::span<const float> weights, std::span<const float> importance,
                      DType scale_dtype, std::span<float> scales, std::byte* codes);

}  // namespace weft::quantize
