// How large each column of some rows is: of the weights that read a channel, or of its activations.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cpu/thread_pool.h"

namespace weft::quantize {

// The figures do not depend on the number of threads.
class ColumnStats {
 public:
  explicit ColumnStats(int cols) : peaks_(cols), squares_(cols) {}

  // These take floats in host memory.
  void add(const Matrix& rows, cpu::ThreadPool& pool);
  // Divides each row by its root mean square first. A token has a scale of its own, so what harms
  // it is a channel that is large beside its others. Unscaled, the few tokens whose activations are
  // thousands of times the rest's would decide all.
  void add_relative(const Matrix& rows, cpu::ThreadPool& pool);

  int cols() const { return static_cast<int>(peaks_.size()); }
  bool finite() const;
  float peak(int col) const { return peaks_[col]; }
  double mean_square(int col) const { return squares_[col] / static_cast<double>(rows_); }

 private:
  void add_scaled(const Matrix& rows, const std::vector<float>& gains, cpu::ThreadPool& pool);

  std::vector<float> peaks_;
  std::vector<double> squares_;
  std::int64_t rows_ = 0;
};

}  // namespace weft::quantize
