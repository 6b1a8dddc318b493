#include "weft/kernels/core/copy_blocks.h"

#include "weft/kernels/core/check.h"

namespace weft {

void check(const CopyBlocks& op) {
  const Checker checker("CopyBlocks");
  checker.that(op.count >= 0, "count is negative");
  checker.within("pages", op.pages, 0, UINT16_MAX);
  checker.that(op.page_bytes >= 0 && op.page_bytes % kPageAlignment == 0,
               "page_bytes must be a multiple of kPageAlignment");
  checker.that(op.copies != nullptr || op.count == 0, "copies is null");
}

}  // namespace weft
