#include "weft/kernels/core/gemm.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const Gemm& op) {
  // The longest sum of products of -128 and -128 that fits an int32.
  constexpr int kMaxInt8Depth = (1 << 17) - 1;

  const Checker checker("gemm");
  const Matrix& x = op.x.values;
  const int n = op.w.values.rows;
  checker.rows("x", op.x, x.dtype, x.rows, x.cols);
  checker.matrix("w", op.w.values, x.dtype, n, x.cols);
  checker.rows("w", op.w, x.dtype, n, x.cols);
  if (x.dtype == DType::kI8 && op.out.dtype == DType::kI32) {
    checker.that(!op.bias.present(), "raw int32 sums take no bias");
  } else {
    checker.floats("out", op.out);
    checker.that(op.x.zeros == nullptr || op.w_sums != nullptr || n == 0,
                 "x has zero points, so w_sums is needed");
  }
  const bool keeps_dtype = !op.x.quantized() && op.out.dtype != DType::kF32;
  checker.matrix("out", op.out, keeps_dtype ? x.dtype : op.out.dtype, x.rows,
                 check_grouped_product(checker, op.by_expert, x.rows, n, op.bias));
  checker.optional("bias", op.bias, op.out.dtype, 1, n);
  checker.that(op.w.zeros == nullptr, "w has zero points, which only a PackedGemm takes");
  checker.that(op.x.has_groups() == op.w.has_groups(),
               "x and w must both have scales per group, or neither");
  checker.that(op.x.zeros == nullptr || x.cols <= kMaxInt8Depth / 2,
               "int8 rows with zero points and 65536 columns or more could overflow their sums");
  checker.that(x.dtype != DType::kI8 || x.cols <= kMaxInt8Depth,
               "int8 rows of 131072 columns or more could overflow their int32 sums");
  checker.that(op.sm_budget >= 0, "sm_budget is negative; 0 stands for all SMs");
}

}  // namespace weft
