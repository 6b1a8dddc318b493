#include "weft/kernels/core/expert_blocks.h"

#include <bit>
#include <limits>

namespace weft {

void check_blocks(const Checker& checker, const ExpertBlocks& blocks) {
  checker.that(std::has_single_bit<unsigned>(blocks.block_rows) &&
                   blocks.block_rows >= kLeastExpertBlockRows &&
                   blocks.block_rows <= kMostExpertBlockRows,
               "block_rows is not 16, 32, 64 or 128");
  checker.within("the count of blocks", blocks.count, 0,
                 std::numeric_limits<int>::max() / blocks.block_rows);
  checker.that(blocks.blocks != nullptr || blocks.count == 0, "blocks is null");
}

int check_grouped_product(const Checker& checker, const ExpertBlocks& blocks, int rows,
                          int weight_rows, const Matrix& bias) {
  if (!blocks.present()) return weight_rows;
  check_blocks(checker, blocks);
  checker.that(rows == blocks.rows(), "x does not have the rows of its blocks");
  checker.that(blocks.experts > 0 && weight_rows % blocks.experts == 0,
               "w does not have the same number of rows for each expert");
  checker.that(!bias.present(), "a grouped product takes no bias");
  return weight_rows / blocks.experts;
}

}  // namespace weft
