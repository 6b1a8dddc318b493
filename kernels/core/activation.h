// Activation functions, fused with the quantization after them.
#pragma once

#include "weft/kernels/core/matrix.h"

namespace weft {

enum class Activation : std::uint8_t { kIdentity, kSilu, kGeluErf, kGeluTanh };

// kSilu and kGeluTanh are both x * sigmoid(linear * x + cubic * x^3).
struct SigmoidGate {
  float linear = 1;
  float cubic = 0;
};

constexpr SigmoidGate gate_of(Activation function) {
  constexpr float kGeluSlope = 1.5957691216F;  // 2 * sqrt(2 / pi)
  if (function == Activation::kGeluTanh) return {kGeluSlope, kGeluSlope * 0.044715F};
  return {};
}

// out = function(x) * up, in float32. With kIdentity and no `up` it is plain quantization, or
// dequantization.
struct Activate {
  Activation function = Activation::kIdentity;
  Matrix x;     // [M, width], floats or int32.
  Matrix up{};  // Optional [M, width], of x's dtype: the other half of a gated MLP.
  // [M, width]: 8 bits, or floats, which must be x's if x has any. Width 0 still writes the scales.
  Rows out;
  InputScale x_scale{};
  InputScale up_scale{};
};

void check(const Activate& op);

}  // namespace weft
