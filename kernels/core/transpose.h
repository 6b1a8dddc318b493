// Transposition, which repacks an operand that is not stored along K for a Gemm.
#pragma once

#include "weft/kernels/core/matrix.h"

namespace weft {

// out[c][r] = x[r][c], for any dtype, shape, stride and alignment.
// No later operator on the stream starts before all of `out` is written, so a Gemm may take it as
// its `w` at once.
struct Transpose {
  Matrix x;    // [R, C]
  Matrix out;  // [C, R], of x's dtype. It must not overlap x.
};

void check(const Transpose& op);

}  // namespace weft
