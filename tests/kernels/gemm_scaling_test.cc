// Gemm with zero points, fixed scales, scales per group and raw sums.
#include "product_test.h"
#include "split_products.h"

namespace weft::test {
namespace {

using enum DType;
using Kind = Scaling::Kind;

constexpr RowFormat kAsymmetric{kI8, {Kind::kAsymmetric}};
constexpr RowFormat kFixedWithZero{kI8, {Kind::kFixed, -37, 0.01F}};
constexpr RowFormat kFixedFp8{kF8, {Kind::kFixed, 0, 0.3F}};
constexpr RowFormat kGrouped{kF8, {Kind::kPerGroup}};

class GemmScalingTest : public ProductTest {
 protected:
  struct Operand {
    Matrix codes;
    Scaling scaling;
    std::vector<float> scales;
    std::vector<std::int32_t> zeros;
    std::vector<double> values;  // What they stand for.
  };

  // FP8 codes are small integers, whose sums even the 14 bits of the tensor cores hold exactly.
  Operand random_operand(RowFormat format, int rows, int cols) {
    const Scaling scaling = format.scaling;
    const bool fixed = scaling.kind == Kind::kFixed;
    const int limit = format.dtype == kI8 ? 128 : 5;
    const int groups = scaling.scales_per_row(cols);
    Operand operand{.scaling = scaling};
    std::vector<float> codes;
    for (int r = 0; r < rows; ++r) {
      for (int g = 0; g < groups; ++g) {
        operand.scales.push_back(fixed ? scaling.scale : uniform(0.3F, 1.5F) / limit);
      }
      const int zero = scaling.kind == Kind::kAsymmetric ? between(-128, 127) : scaling.zero;
      if (scaling.has_zeros()) operand.zeros.push_back(zero);
      for (int c = 0; c < cols; ++c) {
        codes.push_back(between(-limit, limit - 1));
        const int group = scaling.kind == Kind::kPerGroup ? c / 128 : 0;
        operand.values.push_back(double{codes.back() - zero} * operand.scales[r * groups + group]);
      }
    }
    operand.codes = matrix_of(codes, format.dtype, rows, cols);
    return operand;
  }

  // Its first rows. NaN follows the values and the scales.
  Rows placed(const Operand& operand, int rows) {
    Rows result{.values = among_poison(operand.codes.slice_rows({0, rows})),
                .scaling = operand.scaling};
    const int count = rows * result.scales_per_row();
    result.scales = static_cast<float*>(
        matrix_of(std::span(operand.scales).first(count), kF32, 1, count, 1024).data);
    if (!operand.zeros.empty()) result.zeros = upload(operand.zeros);
    return result;
  }

  Gemm gemm_of(const Operand& x, const Operand& w, int rows) {
    return {.x = placed(x, rows),
            .w = placed(w, w.codes.rows),
            .w_sums = x.scaling.has_zeros() ? sums_of(w.codes) : nullptr};
  }

  static RowFormat weights_for(RowFormat x) { return x == kGrouped ? x : RowFormat{x.dtype}; }

  Gemm random_gemm(RowFormat format, int rows, int cols, int depth) {
    const Operand x = random_operand(format, rows, depth);
    Gemm op = gemm_of(x, random_operand(weights_for(format), cols, depth), rows);
    op.out = poisoned_matrix(kF32, rows, cols);
    return op;
  }

  // `rows` ascend.
  void expect_correct(RowFormat format, int cols, int depth, std::span<const int> rows,
                      int sm_budget = 0) {
    const Operand x = random_operand(format, rows.back(), depth);
    const Operand w = random_operand(weights_for(format), cols, depth);
    std::vector<float> bias(cols);
    std::ranges::generate(bias, [&] { return between(-16, 16) / 8.F; });
    const std::vector<double> sums = product(x.values, w.values, {}, rows.back(), cols);
    std::vector<double> biased = sums;
    for (int i = 0; double& sum : biased) sum += bias[i++ % cols];

    for (const int count : rows) {
      Gemm op = gemm_of(x, w, count);
      op.sm_budget = sm_budget;
      for (const DType dtype : {kBF16, kF16, kF32}) {
        for (const GemmEngine engine : engines()) {
          op.engine = engine;
          op.bias = between(0, 2) > 0 ? matrix_of(bias, dtype, 1, cols) : Matrix{};
          op.out = guarded_matrix(dtype, count, cols, 8);
          SCOPED_TRACE(::testing::Message()
                       << name_of(format.dtype) << " to " << name_of(dtype) << ", M " << count
                       << ", N " << cols << ", K " << depth << ", " << name_of(engine));
          stream().launch(op);
          ASSERT_TRUE(holds_sums(op.out, op.bias.present() ? biased : sums, depth));
          ASSERT_TRUE(band_is_intact(op.out));
        }
      }
    }
  }

  void expect_correct_in_any_shape(RowFormat format) {
    expect_correct(format, 40, 144, kProductRows);
    expect_correct(format, 51, 16, kProductRows);
    expect_correct(format, 24, 0, kProductRows);
    expect_correct(format, 0, 32, std::array{0, 1, 300});
    expect_correct(format, 16, 32, std::array{0});
    expect_correct(format, 264, 656, std::span(kProductRows).first(on_cuda() ? 14 : 8));
    if (on_cuda()) {
      expect_correct(format, 256, 4096, kProductRows);
      // On one SM each of these takes a tile of its own size.
      expect_correct(format, 136, 2320,
                     std::array{13, 29, 45, 61, 77, 93, 109, 125, 141, 157, 173, 189}, 1);
      for (const auto [rows, cols, bytes, budget] : kSplitProducts) {
        expect_correct(format, cols, bytes, std::array{rows}, budget);
      }
      for (const int budget : {1, 3, 16}) {
        expect_correct(format, 504, 272, std::array{129, 510}, budget);
      }
    } else {
      expect_correct(format, 7, 131, std::array{1, 6});
    }
  }

  // As doubles, which hold every int32.
  std::vector<double> raw_sums(const Gemm& op) {
    stream().launch(op);
    const auto all = download(static_cast<std::int32_t*>(op.out.data), op.out.rows * op.out.stride);
    std::vector<double> sums(op.out.rows * op.out.cols);
    for (int i = 0; i < std::ssize(sums); ++i) {
      sums[i] = all[i / op.out.cols * op.out.stride + i % op.out.cols];
    }
    return sums;
  }

  Matrix filled(float value, int rows, int cols) {
    return matrix_of(std::vector(rows * cols, value), kI8, rows, cols);
  }
};

TEST_F(GemmScalingTest, SubtractsTheZeroPointOfEachRow) {
  expect_correct_in_any_shape(kAsymmetric);
}

TEST_F(GemmScalingTest, TakesFixedScalesAndZeroPoints) {
  for (const RowFormat format : {kFixedWithZero, kFixedFp8}) {
    if (format.dtype == kF8 && !device().info().multiplies_fp8) continue;
    expect_correct(format, 40, 144, kProductRows);
  }
}

TEST_F(GemmScalingTest, ScalesFp8GroupByGroup) {
  if (!device().info().multiplies_fp8) GTEST_SKIP() << "this device lacks FP8";
  expect_correct_in_any_shape(kGrouped);
}

TEST_F(GemmScalingTest, SubtractsZeroPointsBeforeAnythingIsRounded) {
  // The sum and the zero point's share are both past 2^24, where float32 drops odd terms.
  constexpr int kDepth = (1 << 16) - 16;
  for (const int rows : {1, 40, 130}) {
    std::vector<float> x(rows * kDepth, -128);
    for (int m = 0; m < rows; ++m) x[m * kDepth + m] = -127;
    const Matrix w = filled(127, 8, kDepth);
    Gemm op{.x = {matrix_of(x, kI8, rows, kDepth), upload(std::vector(rows, 1.F)),
                  upload(std::vector(rows, -128)), kAsymmetric.scaling},
            .w = {w, upload(std::vector(8, 1.F))},
            .w_sums = sums_of(w)};
    for (const GemmEngine engine : engines()) {
      op.engine = engine;
      op.out = poisoned_matrix(kF16, rows, 8);
      stream().launch(op);
      EXPECT_TRUE(all_close(read(op.out), std::vector(rows * 8, 127.0), 0, 0))
          << name_of(engine) << ", M " << rows;
    }
  }
}

TEST_F(GemmScalingTest, WritesRawSumsWithoutScalesOrZeroPoints) {
  for (const auto& [cols, depth] : {std::pair{40, 144}, {51, 16}, {24, 0}}) {
    for (const RowFormat format : {RowFormat{kI8}, kAsymmetric}) {
      const Operand x = random_operand(format, kProductRows.back(), depth);
      const Operand w = random_operand(kI8, cols, depth);
      const auto expected = product(read(x.codes), read(w.codes), {}, x.codes.rows, cols);
      for (const int rows : kProductRows) {
        Gemm op = gemm_of(x, w, rows);
        op.w_sums = nullptr;
        for (const GemmEngine engine : engines()) {
          op.engine = engine;
          op.out = guarded_matrix(kI32, rows, cols, 8);
          ASSERT_TRUE(all_close(raw_sums(op), std::span(expected).first(rows * cols), 0, 0))
              << "M " << rows << ", N " << cols << ", K " << depth << ", " << name_of(engine);
          ASSERT_TRUE(band_is_intact(op.out));
        }
      }
    }
  }
}

TEST_F(GemmScalingTest, KeepsRawSumsThatFloat32CannotHold) {
  constexpr int kDepth = 8208;
  std::vector<float> w(8 * kDepth, -127);
  for (int n = 0; n < 8; ++n) w[n * kDepth] = -126;
  for (const int rows : {1, 40, 130}) {
    float* ones = upload(std::vector(rows + 8, 1.F));
    for (const GemmEngine engine : engines()) {
      const Gemm op{.x = {filled(127, rows, kDepth), ones},
                    .w = {matrix_of(w, kI8, 8, kDepth), ones},
                    .out = poisoned_matrix(kI32, rows, 8),
                    .engine = engine};
      EXPECT_TRUE(all_close(raw_sums(op), std::vector(rows * 8, 127 - 127.0 * 127 * kDepth), 0, 0))
          << name_of(engine) << ", M " << rows;
    }
  }
}

// The slices' scales and zero points are not on 16 bytes.
TEST_F(GemmScalingTest, GivesASliceOfTheRowsTheSameResult) {
  constexpr int kCols = 56;
  constexpr int kDepth = 272;
  for (const RowFormat format : {kAsymmetric, kGrouped}) {
    if (format.dtype == kF8 && !device().info().multiplies_fp8) continue;
    const Gemm whole = random_gemm(format, 203, kCols, kDepth);
    stream().launch(whole);
    const std::vector<double> all = read(whole.out);
    // A GPU's kernels add the groups in orders of their own.
    const double error = on_cuda() && format == kGrouped ? 8 * kDepth * unit_roundoff(kF32) : 0;
    for (const Range rows : {Range{0, 1}, Range{202, 203}, Range{5, 24}, Range{61, 203}}) {
      Gemm op = whole;
      op.x = whole.x.slice(rows);
      op.out = poisoned_matrix(kF32, rows.size(), kCols);
      stream().launch(op);
      const auto expected = std::span(all).subspan(rows.begin * kCols, rows.size() * kCols);
      EXPECT_TRUE(all_close(read(op.out), expected, 0, error)) << "from row " << rows.begin;
    }
  }
}

TEST_F(GemmScalingTest, RefusesScalingsThatDoNotFit) {
  struct Case {
    RowFormat format;
    void (*change)(Gemm&);
    const char* message;
  };
  const Case cases[] = {
      {kAsymmetric, [](Gemm& op) { op.w_sums = nullptr; }, "w_sums is needed"},
      {kAsymmetric, [](Gemm& op) { op.x.zeros = nullptr; }, "must have zero points"},
      {kAsymmetric, [](Gemm& op) { op.x.scaling = {}; }, "must have zero points"},
      {kAsymmetric, [](Gemm& op) { op.w.zeros = op.x.zeros, op.w.scaling = op.x.scaling; },
       "only a PackedGemm takes"},
      {kFixedFp8, [](Gemm& op) { op.x.scaling.zero = 1; }, "cannot have zero points"},
      {kFixedFp8, [](Gemm& op) { op.x.scaling.scale = 0; }, "not a positive number"},
      {kGrouped, [](Gemm& op) { op.w.scaling = {}; }, "both have scales per group"},
      {kGrouped, [](Gemm& op) { op.x.scaling = {}; }, "both have scales per group"},
      {kGrouped, [](Gemm& op) { op.out.dtype = kI32; }, "out is int32"},
      {kI8, [](Gemm& op) { op.x.scaling = op.w.scaling = kGrouped.scaling; },
       "cannot have scales per group"},
      {kI8, [](Gemm& op) { op.out.dtype = kI32, op.bias = op.out.slice_rows({0, 1}); },
       "take no bias"}};
  for (const auto& [format, change, message] : cases) {
    EXPECT_THAT(refusal_after(random_gemm(format, 4, 16, 32), change), HasSubstr(message));
  }
  EXPECT_THAT(error_of([&] { stream().launch(random_gemm(kAsymmetric, 1, 1, 1 << 16)); }),
              HasSubstr("overflow"));
}

}  // namespace
}  // namespace weft::test
