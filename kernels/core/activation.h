// Activation functions, fused with the quantization after them.
#pragma once

#include "weft/kernels/core/matrix.h"

namespace weft {

enum class Activation : std::uint8_t { kIdentity, kSilu, kGeluErf, kGeluTanh };

// out = function(x) * up, in float32. With kIdentity and no `up` it is plain quantization.
struct Activate {
  Activation function = Activation::kIdentity;
  Matrix x;     // [M, width]
  Matrix up{};  // Optional [M, width]: the other half of a gated MLP.
  Rows out;     // [M, width], of x's dtype or int8. Width 0 still writes the scales, as 0.
};

void check(const Activate& op);

}  // namespace weft
