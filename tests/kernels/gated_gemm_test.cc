#include "activation_reference.h"
#include "product_test.h"

namespace weft::test {
namespace {

using enum DType;

struct Case {
  DType operands = kI8;
  DType floats = kBF16;
  bool quantizes = false;
  Activation function = Activation::kSilu;
  int rows = 0;
  int width = 0;
  int depth = 48;
  int sm_budget = 0;
  Scaling scaling{};
  float bias = 0;  // Its mean.
};

// Gate and up are small multiples of 1/4, which every dtype holds, so only the result is rounded.
class GatedGemmTest : public ProductTest {
 protected:
  Rows operand(DType dtype, Scaling scaling, int rows, int cols) {
    const Matrix values = matrix_of(sparse_signs(rows, cols), dtype, rows, cols, 16);
    if (is_float(dtype)) return {values};
    std::vector<float> scales(rows * scaling.scales_per_row(cols));
    std::ranges::generate(scales, [&] { return 1.F / between(1, 2); });
    return {values, upload(scales), nullptr, scaling};
  }

  GatedGemm random_op(const Case& c) {
    std::vector<float> bias(2 * c.width);
    std::ranges::generate(bias, [&] { return c.bias + between(-4, 4) / 4.F; });
    const bool zeros = c.scaling.has_zeros();
    Gemm gemm{.x = operand(c.operands, c.scaling, c.rows, c.depth),
              .w = operand(c.operands, zeros ? Scaling{} : c.scaling, 2 * c.width, c.depth),
              .bias = matrix_of(bias, c.floats, 1, 2 * c.width),
              .out = poisoned_matrix(c.floats, c.rows, 2 * c.width),
              .sm_budget = c.sm_budget};
    if (zeros) {
      std::vector<std::int32_t> points(c.rows);
      std::ranges::generate(points, [&] { return between(-2, 2); });
      gemm.x.zeros = upload(points);
      gemm.w_sums = sums_of(gemm.w.values);
    }
    return {gemm, c.function,
            c.quantizes ? poisoned_rows(kI8, c.rows, c.width)
                        : Rows{guarded_matrix(c.floats, c.rows, c.width, 8)}};
  }

  void expect_correct(const Case& c) {
    SCOPED_TRACE(::testing::Message()
                 << name_of(c.operands) << " and " << name_of(c.floats) << ", M " << c.rows
                 << ", width " << c.width << ", K " << c.depth << ", quantizes " << c.quantizes);
    const GatedGemm op = random_op(c);
    const std::vector<double> both =
        product(read(op.product.x), read(op.product.w), read(op.product.bias), c.rows, 2 * c.width);
    stream().launch(op);
    const std::vector<double> actual = read(op.out);
    for (int r = 0; r < c.rows; ++r) {
      std::vector<double> expected(c.width);
      double largest = 0;
      for (int i = 0; i < c.width; ++i) {
        const double* gate = &both[2 * r * c.width + i];
        expected[i] = activated(c.function, *gate) * gate[c.width];
        largest = std::max(largest, std::abs(expected[i]));
      }
      constexpr double kFunctionError = 1e-5;
      const double rounding = unit_roundoff(c.floats) + kFunctionError;
      const double half_step = c.quantizes ? largest * (1 + rounding) / 254 : 0;
      ASSERT_TRUE(all_close(std::span(actual).subspan(r * c.width, c.width), expected, rounding,
                            half_step + kFunctionError))
          << "row " << r;
    }
    EXPECT_TRUE(c.quantizes || band_is_intact(op.out.values));
  }
};

TEST_F(GatedGemmTest, MatchesTheDefinitionForEveryDtypeAndFunction) {
  for (const DType floats : {kBF16, kF16}) {
    for (const DType operands : {floats, kI8, kF8}) {
      if (operands == kF8 && !device().info().multiplies_fp8) continue;
      for (const Activation function : {Activation::kSilu, Activation::kGeluTanh,
                                        Activation::kGeluErf, Activation::kIdentity}) {
        for (const int rows : {1, 37, 150}) {
          expect_correct({operands, floats, false, function, rows, 80});
          expect_correct({operands, floats, true, function, rows, 80});
        }
      }
    }
  }
}

TEST_F(GatedGemmTest, TakesAnyShape) {
  for (const int rows : {0, 9, 64, 257, 700}) {
    for (const int width : {0, 8, 40, 64, 200}) {
      expect_correct({.rows = rows, .width = width});
      expect_correct({.rows = rows, .width = width, .sm_budget = 3});
    }
  }
  expect_correct({.rows = 40, .width = 16, .depth = 0});
  expect_correct({.rows = 40, .width = 48, .depth = 8192});
  expect_correct({.quantizes = true, .rows = 40, .width = 0});
}

TEST_F(GatedGemmTest, TakesScalesPerGroup) {
  if (!device().info().multiplies_fp8) GTEST_SKIP() << "this device lacks FP8";
  for (const int rows : {3, 40, 500}) {
    expect_correct({.operands = kF8,
                    .rows = rows,
                    .width = 200,
                    .depth = 1168,
                    .scaling = {Scaling::Kind::kPerGroup}});
  }
}

TEST_F(GatedGemmTest, SubtractsZeroPoints) {
  for (const int rows : {3, 150}) {
    expect_correct({.rows = rows, .width = 72, .scaling = {Scaling::Kind::kAsymmetric}});
  }
}

TEST_F(GatedGemmTest, QuantizesAResultBeyondTheRangeOfFloat16) {
  for (const int rows : {1, 40}) {
    expect_correct({.floats = kF16, .quantizes = true, .rows = rows, .width = 16, .bias = 296});
  }
}

TEST_F(GatedGemmTest, RefusesOperandsThatDoNotFit) {
  const GatedGemm op = random_op({.rows = 40, .width = 16});
  EXPECT_THAT(refusal_after(op, [](GatedGemm& bad) { bad.out.values.cols = 8; }),
              HasSubstr("twice as wide"));
  EXPECT_THAT(refusal_after(op, [](GatedGemm& bad) { bad.out.values.rows = 39; }),
              HasSubstr("out is"));
  EXPECT_THAT(refusal_after(op, [](GatedGemm& bad) { bad.out.values.dtype = kF16; }),
              HasSubstr("out is"));
  EXPECT_THAT(refusal_after(op, [](GatedGemm& bad) { bad.product.w.values.cols = 16; }),
              HasSubstr("w is"));
}

}  // namespace
}  // namespace weft::test
