// Non-owning views of device memory. Everything that an operator touches is a matrix of rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/kernels/core/dtype.h"

namespace weft {

// The indices [begin, end).
struct Range {
  int begin = 0;
  int end = 0;

  constexpr int size() const { return end - begin; }
  constexpr bool empty() const { return end == begin; }
  bool operator==(const Range&) const = default;
};

constexpr int ceil_div(int value, int unit) {
  return (value + unit - 1) / unit;
}

constexpr int round_up(int value, int unit) {
  return ceil_div(value, unit) * unit;
}

// Row-major. A vector is a matrix of one row; an optional operand is absent when `data` is null.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int cols = 0;
  std::int64_t stride = 0;  // Elements from one row to the next.

  static Matrix dense(void* data, DType dtype, int rows, int cols) {
    return {data, dtype, rows, cols, cols};
  }

  bool present() const { return data != nullptr; }
  bool contiguous() const { return stride == cols || rows <= 1; }
  std::size_t row_bytes() const { return static_cast<std::size_t>(cols) * size_of(dtype); }
  std::size_t bytes() const { return rows * row_bytes(); }

  std::byte* row(int index) const {
    return static_cast<std::byte*>(data) + index * stride * size_of(dtype);
  }
  Matrix slice_rows(Range range) const {
    return {row(range.begin), dtype, range.size(), cols, stride};
  }
  Matrix slice_cols(Range range) const {
    return {row(0) + std::ptrdiff_t{range.begin} * size_of(dtype), dtype, rows, range.size(),
            stride};
  }
};

// Rows that may be quantized: activations with a scale per token, or weights with one per output
// channel. For int8 and FP8, element (r, c) stands for values[r][c] * scales[r]; wider floats have
// no scales.
//
// An operator that writes 8-bit rows quantizes its float32 result y without rounding it first:
// scale = max|y| / 127 for int8 or max|y| / 448 for FP8, and the value is the one nearest to
// y / scale, the even one in a tie. A row of zeros gets scale 0.
struct Rows {
  Matrix values;
  float* scales = nullptr;

  bool quantized() const { return !is_float(values.dtype); }
  Rows slice(Range range) const {
    return {values.slice_rows(range), scales != nullptr ? scales + range.begin : nullptr};
  }
};

}  // namespace weft
