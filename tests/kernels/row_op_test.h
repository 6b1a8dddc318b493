// What the tests of the row-wise operators share: norms in double precision, and the error that a
// written row may have.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {

inline constexpr RowFormat kFp8Groups{DType::kF8, {.kind = Scaling::Kind::kPerGroup}};
inline constexpr RowFormat kAsymmetric{DType::kI8, {.kind = Scaling::Kind::kAsymmetric}};

constexpr RowFormat fixed(DType dtype, float scale, std::int8_t zero = 0) {
  return {dtype, {Scaling::Kind::kFixed, zero, scale}};
}

// The fixed scales saturate values of 2 to 3 and more.
inline constexpr std::array<RowFormat, 7> kQuantizedFormats{DType::kI8,
                                                            DType::kF8,
                                                            kFp8Groups,
                                                            kAsymmetric,
                                                            fixed(DType::kI8, 0.02F),
                                                            fixed(DType::kI8, 0.019F, -21),
                                                            fixed(DType::kF8, 0.005F)};

inline std::vector<RowFormat> formats_with(DType floats) {
  std::vector<RowFormat> formats(kQuantizedFormats.begin(), kQuantizedFormats.end());
  formats.emplace_back(floats);
  return formats;
}

inline std::string describe(const RowFormat& format) {
  return std::string(name_of(format.dtype)) + " with scaling " +
         std::to_string(static_cast<int>(format.scaling.kind));
}

class RowOpTest : public DeviceTest {
 protected:
  // Of the float32 arithmetic before the last rounding, for values near 1.
  static constexpr double kArithmeticError = 4e-6;
  static constexpr int kPadding = 16;

  Norm random_norm(NormKind kind, DType dtype, int width, float weight_offset = 0) {
    if (kind == NormKind::kNone) return {};
    return {.kind = kind,
            .weight = normal_matrix(dtype, 1, width),
            .bias = kind == NormKind::kLayer ? normal_matrix(dtype, 1, width) : Matrix{},
            .epsilon = 0.01F,
            .weight_offset = weight_offset};
  }

  // Raw sums of a Gemm. They pass 2^24, and stand for values near 1 under random_scale().
  Matrix random_sums(int rows, int cols) {
    return normal_matrix(DType::kI32, rows, cols, 1e7F, kPadding);
  }

  InputScale random_scale(int rows, float global = 1e-7F) {
    std::vector<float> per_row(rows);
    for (float& scale : per_row) scale = std::uniform_real_distribution(0.5F, 1.5F)(random());
    return {upload(per_row), global};
  }

  std::vector<double> scaled(const Matrix& matrix, const InputScale& scale) {
    std::vector<double> values = read(matrix);
    const auto per_row =
        scale.per_row ? download(scale.per_row, matrix.rows) : std::vector(matrix.rows, 1.F);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = values[i] * per_row[i / matrix.cols] * scale.global;
    }
    return values;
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
        row[i] =
            (row[i] - mean) / std::sqrt(variance + norm.epsilon) * (norm.weight_offset + weight[i]);
      }
    }
    add(values, norm.bias);
    return values;
  }

  // Floats are one rounding away; 8-bit rows have the stated scales and are half a step away.
  void expect_rows(const Rows& rows, const std::vector<double>& expected) {
    const std::vector<double> actual = read(rows);
    const Matrix& matrix = rows.values;
    if (!rows.quantized()) {
      EXPECT_TRUE(all_close(actual, expected, unit_roundoff(matrix.dtype) + kArithmeticError,
                            kArithmeticError));
      return;
    }
    const int groups = rows.scales_per_row();
    const int width = rows.has_groups() ? kScaleGroup : matrix.cols;
    const std::vector<float> scales = download(rows.scales, matrix.rows * groups);
    const auto zeros = rows.zeros ? download(rows.zeros, matrix.rows) : std::vector(matrix.rows, 0);
    for (int i = 0; i < matrix.rows * groups && !HasFatalFailure(); ++i) {
      const int col = i % groups * width;
      const auto part = [&](std::span<const double> all) {
        return all.subspan(i / groups * matrix.cols + col, std::min(width, matrix.cols - col));
      };
      SCOPED_TRACE(testing::Message() << "row " << i / groups << " from column " << col);
      expect_quantized(rows.format(), scales[i], zeros[i / groups], part(actual), part(expected));
    }
  }

  // Values that share a scale.
  static void expect_quantized(const RowFormat& format, double scale, int zero,
                               std::span<const double> actual, std::span<const double> exact) {
    const bool fp8 = format.dtype == DType::kF8;
    double low = 0;
    double high = 0;
    for (const double x : exact) low = std::min(low, x);
    for (const double x : exact) high = std::max(high, x);
    const double peak = std::max(-low, high);
    std::vector<double> expected(exact.begin(), exact.end());
    if (format.scaling.kind == Scaling::Kind::kFixed) {
      ASSERT_EQ(scale, format.scaling.scale);
      ASSERT_EQ(zero, format.scaling.zero);
      for (double& x : expected) {
        x = std::clamp(x, (fp8 ? -448 : -128 - zero) * scale, (fp8 ? 448 : 127 - zero) * scale);
      }
    } else if (format.scaling.kind == Scaling::Kind::kAsymmetric) {
      ASSERT_NEAR(scale, (high - low) / 255, scale * kArithmeticError);
      ASSERT_NEAR(zero, -128 - low / scale, 0.5 + 255 * kArithmeticError);
    } else {
      ASSERT_NEAR(scale, peak / (fp8 ? 448 : 127), scale * kArithmeticError);
    }
    const double half_step = fp8 ? 0x1p-10 : 0.5;  // For FP8, that of its subnormals.
    ASSERT_TRUE(all_close(actual, expected, fp8 ? unit_roundoff(DType::kF8) : 0,
                          scale * half_step + peak * kArithmeticError));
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
