#include "weft/engine/quantize/column_stats.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "weft/kernels/cpu/row_tasks.h"

namespace weft::quantize {

void ColumnStats::add(const Matrix& rows, cpu::ThreadPool& pool) {
  add_scaled(rows, std::vector<float>(rows.rows, 1), pool);
}

void ColumnStats::add_relative(const Matrix& rows, cpu::ThreadPool& pool) {
  std::vector<float> gains(rows.rows);
  cpu::for_each_row_range(pool, rows, [&](Range range) {
    std::vector<float> values(rows.cols);
    for (int r = range.begin; r < range.end; ++r) {
      to_floats(rows.dtype, rows.row(r), values);
      double squares = 0;
      for (const double value : values) squares += value * value;
      gains[r] = squares > 0 ? static_cast<float>(std::sqrt(rows.cols / squares)) : 1;
    }
  });
  add_scaled(rows, gains, pool);
}

bool ColumnStats::finite() const {
  return std::ranges::all_of(squares_, [](double sum) { return std::isfinite(sum); });
}

void ColumnStats::add_scaled(const Matrix& rows, const std::vector<float>& gains,
                             cpu::ThreadPool& pool) {
  constexpr int kTaskCols = 128;
  pool.for_each(ceil_div(rows.cols, kTaskCols), [&](int task) {
    const int first = task * kTaskCols;
    const Matrix block = rows.slice_cols({first, std::min(first + kTaskCols, rows.cols)});
    float values[kTaskCols] = {};
    float peaks[kTaskCols] = {};
    double squares[kTaskCols] = {};
    for (int r = 0; r < block.rows; ++r) {
      to_floats(block.dtype, block.row(r), std::span(values, block.cols));
      for (int c = 0; c < kTaskCols; ++c) {
        const float value = std::abs(values[c]) * gains[r];
        peaks[c] = std::max(peaks[c], value);
        squares[c] += double{value} * value;
      }
    }
    for (int c = 0; c < block.cols; ++c) {
      peaks_[first + c] = std::max(peaks_[first + c], peaks[c]);
      squares_[first + c] += squares[c];
    }
  });
  rows_ += rows.rows;
}

}  // namespace weft::quantize
