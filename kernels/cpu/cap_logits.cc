#include <cmath>
#include <span>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {

void run(const CapLogits& op, ThreadPool& pool) {
  for_each_row_range(pool, op.logits, [&](Range rows) {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (float& logit : std::span(reinterpret_cast<float*>(op.logits.row(row)), op.logits.cols)) {
        logit = op.cap * std::tanh(logit / op.cap);
      }
    }
  });
}

}  // namespace weft::cpu
