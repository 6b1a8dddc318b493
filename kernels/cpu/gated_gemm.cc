#include "weft/kernels/cpu/ops.h"

namespace weft::cpu {

void run(const GatedGemm& op, ThreadPool& pool) {
  run(op.product, pool);
  run(op.activation(), pool);
}

}  // namespace weft::cpu
