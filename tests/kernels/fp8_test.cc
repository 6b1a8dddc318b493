// FP8 against the definition of e4m3, wherever it is converted or multiplied.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "weft/tests/device/device_test.h"

namespace weft::test {
namespace {

using enum DType;

constexpr int kLargest = 0x7E;
constexpr int kSign = 0x80;

// A sign, 4 bits of exponent with bias 7 and 3 of mantissa; all ones is NaN.
double value_of(int bits) {
  const int exponent = (bits >> 3) & 15;
  const double fraction = (bits & 7) / 8.0;
  if ((bits & ~kSign) > kLargest) return std::numeric_limits<double>::quiet_NaN();
  const double magnitude =
      exponent == 0 ? std::ldexp(fraction, -6) : std::ldexp(1 + fraction, exponent - 7);
  return (bits & kSign) != 0 ? -magnitude : magnitude;
}

int nearest_to(double value) {
  const double magnitude = std::min(std::abs(value), value_of(kLargest));
  int best = 0;
  for (int bits = 1; bits <= kLargest; ++bits) {
    const double gain = std::abs(value_of(best) - magnitude) - std::abs(value_of(bits) - magnitude);
    if (gain > 0 || (gain == 0 && bits % 2 == 0)) best = bits;
  }
  return best | (std::signbit(value) ? kSign : 0);
}

// Of both signs: every value, every tie, and what lies `nudge` times its size beside each.
std::vector<float> hard_cases(double nudge) {
  std::vector<float> cases;
  for (int bits = 0; bits < kLargest; ++bits) {
    for (const double point : {value_of(bits), (value_of(bits) + value_of(bits + 1)) / 2}) {
      for (const double factor : {1., 1 - nudge, 1 + nudge, -1., nudge - 1, -1 - nudge}) {
        cases.push_back(static_cast<float>(point * factor));
      }
    }
  }
  return cases;
}

TEST(Fp8, EveryBitPatternWidensToItsValue) {
  for (int bits = 0; bits < 256; ++bits) {
    const auto byte = static_cast<std::uint8_t>(bits);
    float value = 0;
    to_floats(kF8, &byte, {&value, 1});
    EXPECT_TRUE(std::isnan(value_of(bits)) ? std::isnan(value) : value == value_of(bits)) << bits;
  }
}

TEST(Fp8, NarrowingRoundsToTheNearestEvenValueAndSaturates) {
  using Limits = std::numeric_limits<float>;
  const auto narrowed = [](float value) {
    std::uint8_t byte = 0;
    from_floats({&value, 1}, kF8, &byte);
    return int{byte};
  };
  std::vector<float> cases = hard_cases(Limits::epsilon());
  cases.insert(cases.end(), {448, 465, 480, -1e30F, Limits::infinity(), Limits::denorm_min()});
  for (const float value : cases) EXPECT_EQ(narrowed(value), nearest_to(value)) << value;
  EXPECT_TRUE(std::isnan(value_of(narrowed(Limits::quiet_NaN()))));
}

class Fp8Test : public DeviceTest {
 protected:
  Rows unscaled(const Matrix& values) { return {values, upload(std::vector(values.rows, 1.F))}; }
};

TEST_F(Fp8Test, QuantizationRoundsToTheNearestEvenValue) {
  constexpr float kScale = 7;  // Its reciprocal is not exact.
  std::vector<float> values = hard_cases(0x1p-9);
  values.resize(round_up(static_cast<int>(values.size()) + 1, 16), 448);
  for (float& value : values) value *= kScale;
  const Matrix x = matrix_of(values, kF16, 1, static_cast<int>(values.size()));
  const Rows out = poisoned_rows(kF8, 1, x.cols);
  stream().launch(Activate{.x = x, .out = out});

  std::vector<double> expected = read(x);
  for (double& value : expected) value = value_of(nearest_to(value / kScale));
  EXPECT_EQ(download(out.scales, 1), std::vector{kScale});
  EXPECT_TRUE(all_close(read(out.values), expected, 0, 0));
}

TEST_F(Fp8Test, GemmReadsEveryBitPattern) {
  if (!device().info().multiplies_fp8) GTEST_SKIP() << "this device lacks FP8";
  // Column n of the output is the weight with the bits n, times 1.
  constexpr int kDepth = 48;
  std::vector<std::uint8_t> w(256 * kDepth);
  for (int bits = 0; bits < 256; ++bits) w[bits * kDepth + bits % kDepth] = bits;
  for (const GemmEngine engine : {GemmEngine::kOwn, GemmEngine::kBlas}) {
    for (const int rows : {1, 40}) {
      const Gemm op{.x = unscaled(matrix_of(std::vector(rows * kDepth, 1.F), kF8, rows, kDepth)),
                    .w = unscaled(Matrix::dense(upload(w), kF8, 256, kDepth)),
                    .out = poisoned_matrix(kF16, rows, 256),
                    .engine = engine};
      stream().launch(op);
      const std::vector<double> out = read(op.out);
      for (int i = 0; i < rows * 256; ++i) {
        const double expected = value_of(i % 256);
        ASSERT_TRUE(std::isnan(expected) ? std::isnan(out[i]) : out[i] == expected)
            << name_of(engine) << ", element " << i << " is " << out[i];
      }
    }
  }
}

TEST_F(Fp8Test, LongSumsKeepTheirSmallTerms) {
  if (!device().info().multiplies_fp8) GTEST_SKIP() << "this device lacks FP8";
  // Hopper's tensor cores cut each product to 2^-13 of the running sum. Terms of one sign are the
  // worst case: a run of 128 loses less than 2^-7 of its sum, and one over all of K most of it.
  constexpr double kTolerance = 0x1p-7;
  constexpr int kDepth = 1 << 14;
  constexpr int kRows = 136;
  constexpr int kCols = 8;
  const auto positive_rows = [&](int rows) {
    std::uniform_real_distribution<float> uniform(0, 1);
    std::vector<float> values(rows * kDepth);
    std::ranges::generate(values, [&] { return uniform(random()); });
    return unscaled(matrix_of(values, kF8, rows, kDepth));
  };
  const Rows x = positive_rows(kRows);
  const Rows w = positive_rows(kCols);
  const std::vector<double> xs = read(x);
  const std::vector<double> ws = read(w);
  std::vector<double> expected(kRows * kCols);
  for (int i = 0; i < kRows * kCols; ++i) {
    const double* row = &xs[i / kCols * kDepth];
    expected[i] = std::inner_product(row, row + kDepth, &ws[i % kCols * kDepth], 0.0);
  }

  for (const GemmEngine engine : {GemmEngine::kOwn, GemmEngine::kBlas}) {
    for (const int rows : {1, 40, kRows}) {  // Streamed, in a small tile and in a large one.
      const Matrix out = poisoned_matrix(kF16, rows, kCols);
      stream().launch(
          Gemm{.x = x.slice({0, rows}), .w = w, .out = out, .sm_budget = 2, .engine = engine});
      EXPECT_TRUE(all_close(read(out), std::span(expected).first(rows * kCols), kTolerance, 0))
          << name_of(engine) << ", " << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace weft::test
