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

inline constexpr int kScaleGroup = 128;

// How an operator that writes 8-bit rows quantizes its float32 result y, which it does not round
// first. The value is the one nearest to y / scale (the even one in a tie) plus the zero point,
// saturated. Where all of y is 0, so are a dynamic scale and the values.
struct Scaling {
  enum class Kind : std::uint8_t {
    kPerRow,    // scale = max|y| / 127 for int8, or max|y| / 448 for FP8.
    kPerGroup,  // FP8: likewise, for every kScaleGroup columns. The last group may be shorter.
    // int8: scale = (high - low) / 255 and zero = round(-128 - low / scale), where [low, high] is
    // the least range that holds the row and 0.
    kAsymmetric,
    kFixed,  // As given here, and written to every row.
  };

  Kind kind = Kind::kPerRow;
  std::int8_t zero = 0;  // kFixed with int8.
  float scale = 0;       // kFixed.

  constexpr bool has_zeros() const { return kind == Kind::kAsymmetric || zero != 0; }
  constexpr int scales_per_row(int cols) const {
    return kind == Kind::kPerGroup ? ceil_div(cols, kScaleGroup) : 1;
  }
  bool operator==(const Scaling&) const = default;
};

// What rows an operator is to write. A dtype alone means floats, or a dynamic scale per row.
struct RowFormat {
  constexpr RowFormat(DType dtype = DType::kBF16, Scaling scaling = {})
      : dtype(dtype), scaling(scaling) {}

  DType dtype;
  Scaling scaling;

  bool operator==(const RowFormat&) const = default;
};

// Rows that may be quantized: activations, or weights with a row per output channel. For int8 and
// FP8, element (r, c) stands for (values[r][c] - zeros[r]) * scales[r], or with groups for
// values[r][c] * scales[r][c / kScaleGroup]. Wider floats have no scales.
struct Rows {
  Matrix values;
  float* scales = nullptr;        // Dense: [rows, scales_per_row()].
  std::int32_t* zeros = nullptr;  // If the scaling has any.
  Scaling scaling{};

  constexpr bool quantized() const { return !is_float(values.dtype); }
  constexpr bool has_groups() const { return scaling.kind == Scaling::Kind::kPerGroup; }
  RowFormat format() const { return {values.dtype, scaling}; }
  constexpr int scales_per_row() const { return scaling.scales_per_row(values.cols); }
  Rows slice(Range range) const {
    return {values.slice_rows(range),
            scales != nullptr ? scales + std::ptrdiff_t{range.begin} * scales_per_row() : nullptr,
            zeros != nullptr ? zeros + range.begin : nullptr, scaling};
  }
};

// The input side of a row-wise operator: it reads element (r, c), a float or the raw int32 sum of
// a Gemm, as element * per_row[r] * global.
struct InputScale {
  const float* per_row = nullptr;  // Optional.
  float global = 1;
};

}  // namespace weft
