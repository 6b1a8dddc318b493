#include "weft/kernels/core/activation.h"

#include <cmath>

#include "weft/kernels/core/check.h"

namespace weft {

void check(const Activate& op) {
  const Checker checker("Activate");
  const bool sums = op.x.dtype == DType::kI32;
  sums ? checker.matrix("x", op.x, DType::kI32, op.x.rows, op.x.cols) : checker.floats("x", op.x);
  Matrix up = op.up;
  if (up.stride == 0) up.stride = up.cols;  // One row stands for all.
  checker.optional("up", up, op.x.dtype, op.x.rows, op.x.cols);
  checker.rows("out", op.out, sums ? op.out.values.dtype : op.x.dtype, op.x.rows, op.x.cols);
  checker.that(std::isfinite(op.x_scale.global), "x_scale.global is not finite");
  checker.that(std::isfinite(op.up_scale.global), "up_scale.global is not finite");
}

}  // namespace weft
