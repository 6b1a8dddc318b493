#include <algorithm>

#include "weft/kernels/cpu/ops.h"

namespace weft::cpu {

void run(const CopyBlocks& op, ThreadPool& pool) {
  pool.for_each(op.count, [&](int index) {
    const auto& [from, to] = op.copies[index];
    for (int page = 0; page < op.pages; ++page) {
      std::copy_n(from.page(page), op.page_bytes, to.page(page));
    }
  });
}

}  // namespace weft::cpu
