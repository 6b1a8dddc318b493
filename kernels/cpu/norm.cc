#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "weft/kernels/cpu/normalizer.h"
#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {
namespace {

void add_norm_rows(const AddNorm& op, Range rows) {
  const Normalizer branch_norm(op.branch_norm);
  std::array<Normalizer, kMaxNormOutputs> norms;
  for (int i = 0; i < op.output_count; ++i) norms[i] = Normalizer(op.outputs[i].norm);

  std::vector<float> sum(op.branch.cols);
  std::vector<float> scratch(op.branch.cols);
  const auto add = [&](const Matrix& term, int row) {
    if (!term.present()) return;
    load_row(term, row, scratch.data());
    std::ranges::transform(sum, scratch, sum.begin(), std::plus());
  };

  for (int row = rows.begin; row < rows.end; ++row) {
    load_row(op.branch, op.branch_scale, row, sum.data());
    add(op.bias, 0);
    branch_norm.apply(sum);
    add(op.residual_in, row);
    // The way through memory rounds the sum.
    store_row(sum.data(), op.residual, row);
    load_row(op.residual, row, sum.data());

    for (int i = 0; i < op.output_count; ++i) {
      scratch = sum;
      norms[i].apply(scratch);
      store_row(scratch.data(), op.outputs[i].rows, row);
      if (i == 0 && op.normalized_residual) store_row(scratch.data(), op.residual, row);
    }
  }
}

}  // namespace

void run(const AddNorm& op, ThreadPool& pool) {
  for_each_row_range(pool, op.branch, [&](Range rows) { add_norm_rows(op, rows); });
}

}  // namespace weft::cpu
