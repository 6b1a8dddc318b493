// The vocabulary of argument checks. A failure throws std::invalid_argument, naming the operator
// and the operand.
#pragma once

#include <string_view>

#include "weft/kernels/core/matrix.h"

namespace weft {

class Checker {
 public:
  explicit constexpr Checker(std::string_view op) : op_(op) {}

  [[noreturn]] void fail(std::string_view problem) const;
  void that(bool holds, std::string_view problem) const {
    if (!holds) fail(problem);
  }
  void within(std::string_view name, std::int64_t value, std::int64_t low, std::int64_t high) const;

  // A well-formed view of 16- or 32-bit floats, of any shape.
  void floats(std::string_view name, const Matrix& matrix) const;
  // A well-formed view of exactly this dtype and shape.
  void matrix(std::string_view name, const Matrix& matrix, DType dtype, int rows, int cols) const;
  // The same, or absent.
  void optional(std::string_view name, const Matrix& matrix, DType dtype, int rows, int cols) const;
  // Rows of this shape that are either `dtype`, or int8 or FP8 with scales.
  void rows(std::string_view name, const Rows& view, DType dtype, int rows, int cols) const;
  // For kernels that move 16 bytes at a time: every row starts and ends on such a boundary.
  void aligned(std::string_view name, const Matrix& matrix) const;

 private:
  std::string_view op_;
};

}  // namespace weft
