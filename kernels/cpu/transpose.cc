#include <algorithm>
#include <cstring>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_tasks.h"

namespace weft::cpu {
namespace {

// The rows of x that are read side by side. Their current lines stay in L1.
constexpr int kBandRows = 32;

template <int kBytes>
void fill_rows(const Transpose& op, Range rows) {
  for (int first = 0; first < op.x.rows; first += kBandRows) {
    const int last = std::min(first + kBandRows, op.x.rows);
    for (int row = rows.begin; row < rows.end; ++row) {
      const std::byte* from = op.x.row(0) + std::int64_t{row} * kBytes;
      std::byte* to = op.out.row(row);
      for (std::int64_t col = first; col < last; ++col) {
        std::memcpy(to + col * kBytes, from + col * op.x.stride * kBytes, kBytes);
      }
    }
  }
}

}  // namespace

void run(const Transpose& op, ThreadPool& pool) {
  const int bytes = size_of(op.x.dtype);
  const auto fill = bytes == 1 ? fill_rows<1> : bytes == 2 ? fill_rows<2> : fill_rows<4>;
  for_each_row_range(pool, op.out, [&](Range rows) { fill(op, rows); });
}

}  // namespace weft::cpu
