#include <limits>

#include "activation_reference.h"
#include "row_op_test.h"
#include "weft/tests/support/capability.h"

namespace weft::test {
namespace {

class ActivateTest : public RowOpTest {
 protected:
  void expect_correct(const Activate& op) {
    stream().launch(op);
    std::vector<double> expected = scaled(op.x, op.x_scale);
    const std::vector<double> up = scaled(op.up, op.up_scale);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      expected[i] = activated(op.function, expected[i]) * (up.empty() ? 1 : up[i]);
    }
    expect_rows(op.out, expected);
  }

  // The halves are views of one matrix, as a fused projection leaves them.
  void expect_correct_gated(Activation function, DType dtype, RowFormat out, int rows, int width) {
    const Matrix both = normal_matrix(dtype, rows, 2 * width, 1.5F);
    const Activate op{.function = function,
                      .x = both.slice_cols({0, width}),
                      .up = both.slice_cols({width, 2 * width}),
                      .out = poisoned_rows(out, rows, width, kPadding)};
    expect_correct(op);
    expect_padding_untouched(op.out.values);
  }
};

TEST_F(ActivateTest, EachFunctionMatchesItsDefinition) {
  for (const DType dtype : float_dtypes()) {
    for (const Activation function :
         {Activation::kIdentity, Activation::kSilu, Activation::kGeluErf, Activation::kGeluTanh}) {
      for (const RowFormat out : formats_with(dtype)) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << " to " << describe(out)
                                        << ", function " << static_cast<int>(function));
        expect_correct_gated(function, dtype, out, 3, 208);
        expect_correct({.function = function,
                        .x = normal_matrix(dtype, 3, 208, 3),
                        .out = poisoned_rows(out, 3, 208)});
      }
    }
  }
}

TEST_F(ActivateTest, QuantizesFewAndManyRowsOfAnyWidth) {
  const std::pair<int, int> shapes[] = {{1, 16},     {2, 2064},   {1, 14336},
                                        {1, 53248},  {1, 70000},  {3000, 48},
                                        {17, 14336}, {17, 53248}, {0, 64}};
  for (const auto& [rows, width] : shapes) {
    if (width > 32768 && lacks_clusters()) continue;
    SCOPED_TRACE(testing::Message() << rows << " x " << width);
    for (const RowFormat out : {RowFormat(DType::kI8), {DType::kF8}, kFp8Groups, kAsymmetric}) {
      SCOPED_TRACE(describe(out));
      expect_correct_gated(Activation::kSilu, DType::kBF16, out, rows, width);
    }
  }
}

TEST_F(ActivateTest, QuantizesWithAStaticOrAPerTokenScale) {
  for (const DType dtype : float_dtypes()) {
    for (const RowFormat out : kQuantizedFormats) {
      SCOPED_TRACE(describe(out));
      expect_correct({.x = normal_matrix(dtype, 40, 400, 2), .out = poisoned_rows(out, 40, 400)});
    }
  }
}

TEST_F(ActivateTest, DequantizesInt32ByAPerTokenAndAGlobalScale) {
  for (const DType dtype : float_dtypes()) {
    for (const auto& [rows, width] : {std::pair{0, 64}, {1, 8}, {3, 4104}, {40, 20008}}) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << rows << " x " << width);
      for (const InputScale scale : {random_scale(rows), {.global = 2e-7F}}) {
        const Rows out = poisoned_rows(dtype, rows, width, kPadding);
        expect_correct({.x = random_sums(rows, width), .out = out, .x_scale = scale});
        expect_padding_untouched(out.values);
      }
    }
  }
}

TEST_F(ActivateTest, DequantizeSiluMultiplyQuantizeScalesGateAndUpApart) {
  constexpr int kWidth = 2064;
  for (const int rows : {2, 40}) {
    const Matrix both = random_sums(rows, 2 * kWidth);
    for (const RowFormat out : formats_with(DType::kF16)) {
      SCOPED_TRACE(describe(out));
      expect_correct({.function = Activation::kSilu,
                      .x = both.slice_cols({0, kWidth}),
                      .up = both.slice_cols({kWidth, 2 * kWidth}),
                      .out = poisoned_rows(out, rows, kWidth),
                      .x_scale = random_scale(rows),
                      .up_scale = random_scale(rows, -4e-8F)});
    }
  }
}

TEST_F(ActivateTest, ScalesFloatInputsToo) {
  for (const DType dtype : float_dtypes()) {
    expect_correct({.function = Activation::kGeluTanh,
                    .x = normal_matrix(dtype, 3, 64),
                    .up = normal_matrix(dtype, 3, 64),
                    .out = poisoned_rows(dtype, 3, 64),
                    .x_scale = random_scale(3, 2),
                    .up_scale = {.global = 0.3F}});
  }
}

TEST_F(ActivateTest, AFixedScaleSaturatesWhatItsQuotientCannotHold) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> values{-kInfinity, -3e38F, -1, 1, 3e38F, kInfinity};
  // Once more where the CPU has no whole vector.
  values.resize(on_cuda() ? 16 : 17, 3e38F);
  const Matrix x = matrix_of(values, DType::kBF16, 1, static_cast<int>(values.size()));
  for (const RowFormat format : {fixed(DType::kI8, 1e-3F), fixed(DType::kI8, 1e-3F, 127),
                                 fixed(DType::kI8, 1e-30F, -128), fixed(DType::kF8, 1e-3F)}) {
    const Rows out = poisoned_rows(format, 1, x.cols);
    stream().launch(Activate{.x = x, .out = out});
    const bool fp8 = format.dtype == DType::kF8;
    std::vector<double> expected(x.cols, fp8 ? 448 : 127);
    std::fill_n(expected.begin(), 3, fp8 ? -448 : -128);
    EXPECT_EQ(read(out.values), expected);
  }
}

TEST_F(ActivateTest, SaturationKeepsNaNInFp8) {
  const Rows out = poisoned_rows(fixed(DType::kF8, 2), 1, 16);
  stream().launch(Activate{.x = normal_matrix(DType::kF16, 1, 16), .out = out});
  stream().launch(Activate{.x = poisoned_matrix(DType::kF16, 1, 16), .out = out});
  for (const double value : read(out.values)) EXPECT_TRUE(std::isnan(value));
}

TEST_F(ActivateTest, AnAsymmetricRangeHoldsZeroAndItsEndsSaturate) {
  // In the last row the zero point and the highest value both round up, and their sum is 128.
  const std::vector<std::array<float, 2>> ends{{51, 255}, {-255, -51}, {-1.5F, 253.5F}};
  std::vector<float> values;
  for (const auto& [low, high] : ends) {
    values.push_back(low);
    values.insert(values.end(), 15, high);
  }
  const Rows out = poisoned_rows(kAsymmetric, 3, 16);
  stream().launch(Activate{.x = matrix_of(values, DType::kF16, 3, 16), .out = out});
  EXPECT_EQ(download(out.scales, 3), std::vector(3, 1.F));
  EXPECT_EQ(download(out.zeros, 3), (std::vector{-128, 127, -126}));
  EXPECT_EQ(read(out.values.slice_cols({0, 2})),
            (std::vector<double>{-77, 127, -128, 76, -128, 127}));
}

TEST_F(ActivateTest, HugeInputsSaturateWithoutNaN) {
  std::vector<float> values(16, 0);
  std::ranges::copy(std::vector<float>{-60000, -200, -88, -20, 20, 88, 200, 60000}, values.begin());
  for (const Activation function :
       {Activation::kSilu, Activation::kGeluErf, Activation::kGeluTanh}) {
    expect_correct({.function = function,
                    .x = matrix_of(values, DType::kBF16, 1, 16),
                    .out = poisoned_rows(DType::kBF16, 1, 16)});
  }
}

TEST_F(ActivateTest, QuantizationRoundsTiesToEven) {
  // The scale is 7, whose reciprocal is not exact.
  std::vector<float> values(256, 127 * 7);
  std::vector<double> expected(256, 127);
  for (int step = -127; step < 127; ++step) {
    values[step + 127] = (static_cast<float>(step) + 0.5F) * 7;
    expected[step + 127] = step % 2 == 0 ? step : step + 1;
  }
  // An odd zero point must not move the ties.
  for (const RowFormat format : {RowFormat(DType::kI8), fixed(DType::kI8, 7, -1)}) {
    const Rows out = poisoned_rows(format, 1, 256);
    stream().launch(Activate{.x = matrix_of(values, DType::kF16, 1, 256), .out = out});
    std::vector<double> actual = read(out.values);
    for (double& value : actual) value -= format.scaling.zero;
    EXPECT_EQ(actual, expected);
  }
}

TEST_F(ActivateTest, NarrowingRoundsTiesToEven) {
  // 1.5 * (1 + k * ulp) lies halfway between two values for every odd k.
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    const double ulp = 2 * unit_roundoff(dtype);
    std::vector<float> values(32);
    std::vector<double> expected(32);
    for (int k = 0; k < 32; ++k) {
      values[k] = static_cast<float>(1 + k * ulp);
      expected[k] = std::nearbyint(1.5 * values[k] / ulp) * ulp;
    }
    const Rows out = poisoned_rows(dtype, 1, 32);
    stream().launch(Activate{.x = matrix_of(values, dtype, 1, 32),
                             .up = matrix_of(std::vector<float>(32, 1.5F), dtype, 1, 32),
                             .out = out});
    EXPECT_EQ(read(out), expected);
  }
}

TEST_F(ActivateTest, ZeroAndEmptyRowsGetScaleZero) {
  const std::pair<RowFormat, int> cases[] = {{DType::kI8, 32}, {DType::kF8, 32},  {DType::kI8, 0},
                                             {kFp8Groups, 32}, {kAsymmetric, 32}, {kAsymmetric, 0}};
  for (const auto& [format, width] : cases) {
    const Rows out = poisoned_rows(format, 2, width);
    stream().launch(
        Activate{.x = matrix_of(std::vector<float>(64, 0), DType::kBF16, 2, width), .out = out});
    EXPECT_EQ(download(out.scales, 2), std::vector<float>(2, 0));
    EXPECT_EQ(read(out.values), std::vector<double>(2 * width, 0));
    EXPECT_TRUE(out.zeros == nullptr || download(out.zeros, 2) == std::vector(2, 0));
  }
}

TEST_F(ActivateTest, EmptyRowsStillGetTheirFixedScale) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 0);
  expect_correct({.x = x, .out = poisoned_rows(fixed(DType::kI8, 0.5F, 3), 2, 0)});
}

TEST_F(ActivateTest, OnlyTheCpuTakesUnalignedRows) {
  for (const RowFormat out : kQuantizedFormats) {
    const Activate op{.function = Activation::kSilu,
                      .x = normal_matrix(DType::kF16, 3, 165),
                      .out = poisoned_rows(out, 3, 165)};
    if (on_cuda()) {
      EXPECT_THAT(refusal(op), HasSubstr("16 bytes"));
    } else {
      expect_correct(op);
    }
  }
}

TEST_F(ActivateTest, RefusesScalingsThatMakeNoSense) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 32);
  const std::pair<RowFormat, std::string> cases[] = {
      {{DType::kI8, kFp8Groups.scaling}, "scales per group"},
      {{DType::kF8, kAsymmetric.scaling}, "cannot have zero points"},
      {{DType::kI8, {.zero = 3}}, "needs a fixed scale"},
      {fixed(DType::kF8, 0), "not a positive number"},
      {fixed(DType::kI8, -1), "not a positive number"},
      {DType::kI32, "must be floats"}};
  for (const auto& [format, problem] : cases) {
    EXPECT_THAT(refusal(Activate{.x = x, .out = poisoned_rows(format, 2, 32)}), HasSubstr(problem));
  }
  Rows out = poisoned_rows(kAsymmetric, 2, 32);
  out.zeros = nullptr;
  EXPECT_THAT(refusal(Activate{.x = x, .out = out}), HasSubstr("must have zero points"));
  EXPECT_THAT(refusal(Activate{.x = x, .out = {x}, .x_scale = {.global = std::nanf("")}}),
              HasSubstr("x_scale.global"));
}

TEST_F(ActivateTest, RefusesMismatchedOperands) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 32);
  EXPECT_THAT(refusal(Activate{.x = x, .up = x.slice_cols({0, 16}), .out = {x}}),
              HasSubstr("up is"));
  EXPECT_THAT(refusal(Activate{.x = x, .out = poisoned_rows(DType::kF16, 2, 32)}),
              HasSubstr("out is"));
  EXPECT_THAT(refusal(Activate{.x = x, .out = {poisoned_matrix(DType::kI8, 2, 32)}}),
              HasSubstr("no scales"));
  EXPECT_THAT(refusal(Activate{.x = random_sums(2, 32), .up = x, .out = {x}}), HasSubstr("up is"));
  EXPECT_THAT(refusal(Activate{.x = poisoned_matrix(DType::kI8, 2, 32), .out = {x}}),
              HasSubstr("x is int8"));
}

}  // namespace
}  // namespace weft::test
