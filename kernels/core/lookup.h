// Operators that pick rows by index.
#pragma once

#include <cstdint>

#include "weft/kernels/core/matrix.h"

namespace weft {

// This rank's rows of a table that is dealt out by rows. Any other index reads as zeros, so the
// sum over all ranks is the lookup in the whole table.
struct TableShard {
  Matrix rows{};  // May have no rows.
  int first = 0;  // Index of rows[0] in the whole table.

  constexpr bool holds(int index) const { return index >= first && index - first < rows.rows; }
};

// The id that stands for "the token last sampled for this slot", which only the device knows yet.
constexpr std::int32_t fed_back_token(int slot) {
  return -1 - slot;
}

// out[r] = token_table[tokens[r]] + position_table[positions[r]]
struct Embed {
  const std::int32_t* tokens = nullptr;       // [M]: ids, or fed_back_token(slot).
  const std::int32_t* last_tokens = nullptr;  // By slot, as SampleTokens writes them.
  const std::int32_t* positions = nullptr;    // [M]; may be null if position_table has no rows.
  TableShard token_table;
  TableShard position_table{};
  Matrix out;  // [M, width], of the tables' dtype.

  // For the device that holds the arrays.
  constexpr int token_at(int row) const {
    return tokens[row] >= 0 ? tokens[row] : last_tokens[-1 - tokens[row]];
  }
  constexpr int position_at(int row) const { return positions != nullptr ? positions[row] : -1; }
};

// out[r] = x[indices[r]]
struct GatherRows {
  Matrix x;
  const std::int32_t* indices = nullptr;  // [out.rows]
  Matrix out;
};

void check(const Embed& op);
void check(const GatherRows& op);

}  // namespace weft
