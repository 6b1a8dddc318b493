#include "weft/kernels/core/transpose.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const Transpose& op) {
  const Checker checker("Transpose");
  checker.matrix("x", op.x, op.x.dtype, op.x.rows, op.x.cols);
  checker.matrix("out", op.out, op.x.dtype, op.x.cols, op.x.rows);
  checker.that(op.out.data != op.x.data || op.x.bytes() == 0,
               "out is x itself; it needs memory of its own");
}

}  // namespace weft
