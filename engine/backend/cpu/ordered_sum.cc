#include "weft/engine/backend/cpu/ordered_sum.h"

#include <algorithm>
#include <array>

#include "weft/kernels/cpu/row_io.h"

namespace weft::cpu {

void sum_in_order(std::span<const Matrix> terms, const Matrix& out) {
  constexpr int kRun = 1024;
  std::array<float, kRun> sum{};
  std::array<float, kRun> values{};
  for (int begin = 0; begin < out.cols; begin += kRun) {
    const Range run{begin, std::min(begin + kRun, out.cols)};
    load_row(terms.front().slice_cols(run), 0, sum.data());
    for (const Matrix& term : terms.subspan(1)) {
      load_row(term.slice_cols(run), 0, values.data());
      for (int i = 0; i < kRun; ++i) sum[i] += values[i];
    }
    store_row(sum.data(), out.slice_cols(run), 0);
  }
}

}  // namespace weft::cpu
