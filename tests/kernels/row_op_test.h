// What the tests of the row-wise operators share: norms in double precision, and the error that a
// written row may have.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {

class RowOpTest : public DeviceTest {
 protected:
  // Of the float32 arithmetic before the last rounding, for values near 1.
  static constexpr double kArithmeticError = 4e-6;
  static constexpr int kPadding = 16;

  Norm random_norm(NormKind kind, DType dtype, int width) {
    if (kind == NormKind::kNone) return {};
    return {.kind = kind,
            .weight = normal_matrix(dtype, 1, width),
            .bias = kind == NormKind::kLayer ? normal_matrix(dtype, 1, width) : Matrix{},
            .epsilon = 0.01F};
  }

  // Adds a matrix of the same shape, or a vector to each row, or nothing if it is absent.
  void add(std::vector<double>& values, const Matrix& term) {
    if (!term.present()) return;
    const std::vector<double> terms = read(term);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += terms[i % terms.size()];
  }

  std::vector<double> normalized(std::vector<double> values, const Norm& norm) {
    if (norm.kind == NormKind::kNone) return values;
    const std::vector<double> weight = read(norm.weight);
    const std::size_t width = weight.size();
    for (std::size_t first = 0; first < values.size(); first += width) {
      const std::span<double> row(&values[first], width);
      double mean = 0;
      double variance = 0;
      for (const double x : row) mean += norm.kind == NormKind::kLayer ? x / width : 0;
      for (const double x : row) variance += (x - mean) * (x - mean) / width;
      for (std::size_t i = 0; i < width; ++i) {
        row[i] = (row[i] - mean) / std::sqrt(variance + norm.epsilon) * weight[i];
      }
    }
    add(values, norm.bias);
    return values;
  }

  // Floats are one rounding away; 8-bit rows have the stated scale and are half a step away.
  void expect_rows(const Rows& rows, const std::vector<double>& expected) {
    const std::vector<double> actual = read(rows);
    const Matrix& matrix = rows.values;
    if (!rows.quantized()) {
      EXPECT_TRUE(all_close(actual, expected, unit_roundoff(matrix.dtype) + kArithmeticError,
                            kArithmeticError));
      return;
    }
    const std::vector<float> scales = download(rows.scales, matrix.rows);
    const bool fp8 = matrix.dtype == DType::kF8;
    const double half_step = fp8 ? 0x1p-10 : 0.5;  // For FP8, that of its subnormals.
    for (int r = 0; r < matrix.rows; ++r) {
      const auto row = std::span(expected).subspan(r * matrix.cols, matrix.cols);
      double peak = 0;
      for (const double x : row) peak = std::max(peak, std::abs(x));
      const double scale = peak / (fp8 ? 448 : 127);
      ASSERT_NEAR(scales[r], scale, scale * kArithmeticError) << "row " << r;
      ASSERT_TRUE(all_close(std::span(actual).subspan(r * matrix.cols, matrix.cols), row,
                            fp8 ? unit_roundoff(DType::kF8) : 0,
                            scales[r] * half_step + peak * kArithmeticError))
          << "row " << r;
    }
  }

  // For a matrix made with kPadding.
  void expect_padding_untouched(Matrix matrix) {
    matrix.cols += kPadding;
    for (const double x : read(matrix.slice_cols({matrix.cols - kPadding, matrix.cols}))) {
      ASSERT_TRUE(matrix.dtype == DType::kI8 ? x == -1 : std::isnan(x));
    }
  }

  std::string refusal(const Op& op) {
    return error_of([&] { stream().launch(op); });
  }
};

}  // namespace weft::test
