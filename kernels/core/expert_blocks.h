// Rows that are sorted by expert, as a grouped product takes them.
#pragma once

#include <cstdint>

#include "weft/kernels/core/check.h"

namespace weft {

inline constexpr int kLeastExpertBlockRows = 16;
inline constexpr int kMostExpertBlockRows = 128;

struct alignas(8) ExpertBlock {
  std::int32_t expert = 0;
  std::int32_t rows = 0;  // The rest is padding. Blocks of 0 rows come after all others.
};

// Block i begins at row i * block_rows. How many are in use is known only on the device, so a
// launch that was captured in a graph serves any routing.
struct ExpertBlocks {
  ExpertBlock* blocks = nullptr;  // [count]
  int count = 0;
  int block_rows = 0;  // A power of two between the limits above, or 0 if rows are not sorted.
  int experts = 0;

  constexpr bool present() const { return block_rows != 0; }
  constexpr int rows() const { return count * block_rows; }
};

// For the checks of operators that hold ExpertBlocks.
void check_blocks(const Checker& checker, const ExpertBlocks& blocks);
// Of a product with so many rows of x and of weights. Returns the weight rows of one expert.
int check_grouped_product(const Checker& checker, const ExpertBlocks& blocks, int rows,
                          int weight_rows, const Matrix& bias);

}  // namespace weft
