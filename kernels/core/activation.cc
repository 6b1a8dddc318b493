#include "weft/kernels/core/activation.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const Activate& op) {
  const Checker checker("Activate");
  checker.floats("x", op.x);
  checker.optional("up", op.up, op.x.dtype, op.x.rows, op.x.cols);
  checker.rows("out", op.out, op.x.dtype, op.x.rows, op.x.cols);
}

}  // namespace weft
