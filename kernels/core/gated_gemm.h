// The first half of a gated MLP, as one operator so that a kernel can fuse it.
#pragma once

#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/gemm.h"

namespace weft {

// out = function(gate) * up, where gate and up are the left and the right half of a product. They
// may be rounded to the product's dtype, or if that is bfloat16, the result before it is quantized.
struct GatedGemm {
  // Its `out` is [M, 2 * width] floats. It is only a place to work in, and may keep any content.
  Gemm product;
  Activation function = Activation::kSilu;
  Rows out;  // [M, width], as in Activate.

  Matrix gate() const { return product.out.slice_cols({0, out.values.cols}); }
  Matrix up() const { return product.out.slice_cols({out.values.cols, product.out.cols}); }
  // What follows the product where no kernel does both.
  Activate activation() const {
    return {.function = function, .x = gate(), .up = up(), .out = out};
  }
};

void check(const GatedGemm& op);

}  // namespace weft
