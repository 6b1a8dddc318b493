#include "weft/kernels/core/norm.h"

#include <cmath>
#include <string>

namespace weft {

void check_norm(const Checker& checker, std::string_view name, const Norm& norm, DType dtype,
                int width) {
  if (norm.kind == NormKind::kNone) return;
  const std::string owner(name);
  checker.matrix(owner + ".weight", norm.weight, dtype, 1, width);
  checker.optional(owner + ".bias", norm.bias, dtype, 1, width);
  if (!(norm.epsilon >= 0)) checker.fail(owner + ".epsilon must be 0 or more");
  if (!std::isfinite(norm.weight_offset)) checker.fail(owner + ".weight_offset is not finite");
}

void check(const AddNorm& op) {
  const Checker checker("AddNorm");
  const bool sums = op.branch.dtype == DType::kI32;
  const DType dtype = sums ? op.residual.dtype : op.branch.dtype;
  const int rows = op.branch.rows;
  const int width = op.branch.cols;
  sums ? checker.floats("residual", op.residual) : checker.floats("branch", op.branch);
  checker.matrix("branch", op.branch, op.branch.dtype, rows, width);
  checker.that(std::isfinite(op.branch_scale.global), "branch_scale.global is not finite");
  checker.that(width > 0, "branch has no columns");
  checker.optional("bias", op.bias, dtype, 1, width);
  check_norm(checker, "branch_norm", op.branch_norm, dtype, width);
  checker.optional("residual_in", op.residual_in, dtype, rows, width);
  checker.matrix("residual", op.residual, dtype, rows, width);
  checker.that(op.output_count >= 1 && op.output_count <= kMaxNormOutputs,
               "output_count must be from 1 to kMaxNormOutputs");
  for (int i = 0; i < op.output_count; ++i) {
    check_norm(checker, "an output's norm", op.outputs[i].norm, dtype, width);
    checker.rows("an output", op.outputs[i].rows, dtype, rows, width);
  }
}

}  // namespace weft
