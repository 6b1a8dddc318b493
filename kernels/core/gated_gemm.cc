#include "weft/kernels/core/gated_gemm.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const GatedGemm& op) {
  const Checker checker("gated gemm");
  check(op.product);
  checker.floats("product.out", op.product.out);
  checker.that(op.product.out.cols == 2 * std::int64_t{op.out.values.cols},
               "the product is not twice as wide as out");
  check(op.activation());
}

}  // namespace weft
