#include <numbers>

#include "row_op_test.h"

namespace weft::test {
namespace {

double reference(Activation function, double x) {
  switch (function) {
    case Activation::kIdentity:
      break;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kGeluErf:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  }
  return x;
}

class ActivateTest : public RowOpTest {
 protected:
  void expect_correct(const Activate& op) {
    stream().launch(op);
    std::vector<double> expected = read(op.x);
    const std::vector<double> up = read(op.up);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      expected[i] = reference(op.function, expected[i]) * (up.empty() ? 1 : up[i]);
    }
    expect_rows(op.out, expected);
  }

  // The halves are views of one matrix, as a fused projection leaves them.
  void expect_correct_gated(Activation function, DType dtype, DType out, int rows, int width) {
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
      for (const DType out : {dtype, DType::kI8, DType::kF8}) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << " to " << name_of(out) << ", function "
                                        << static_cast<int>(function));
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
    SCOPED_TRACE(testing::Message() << rows << " x " << width);
    for (const DType out : {DType::kI8, DType::kF8}) {
      expect_correct_gated(Activation::kSilu, DType::kBF16, out, rows, width);
    }
  }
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
  const Rows out = poisoned_rows(DType::kI8, 1, 256);
  stream().launch(Activate{.x = matrix_of(values, DType::kF16, 1, 256), .out = out});
  EXPECT_EQ(read(out.values), expected);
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
  const std::pair<DType, int> cases[] = {{DType::kI8, 32}, {DType::kF8, 32}, {DType::kI8, 0}};
  for (const auto& [dtype, width] : cases) {
    const Rows out = poisoned_rows(dtype, 2, width);
    stream().launch(
        Activate{.x = matrix_of(std::vector<float>(64, 0), DType::kBF16, 2, width), .out = out});
    EXPECT_EQ(download(out.scales, 2), std::vector<float>(2, 0));
    EXPECT_EQ(read(out.values), std::vector<double>(2 * width, 0));
  }
}

TEST_F(ActivateTest, OnlyTheCpuTakesUnalignedRows) {
  const Activate op{.function = Activation::kSilu,
                    .x = normal_matrix(DType::kF16, 3, 37),
                    .out = poisoned_rows(DType::kI8, 3, 37)};
  if (on_cuda()) {
    EXPECT_THAT(refusal(op), HasSubstr("16 bytes"));
  } else {
    expect_correct(op);
  }
}

TEST_F(ActivateTest, RefusesMismatchedOperands) {
  const Matrix x = poisoned_matrix(DType::kBF16, 2, 32);
  EXPECT_THAT(refusal(Activate{.x = x, .up = x.slice_cols({0, 16}), .out = {x}}),
              HasSubstr("up is"));
  EXPECT_THAT(refusal(Activate{.x = x, .out = poisoned_rows(DType::kF16, 2, 32)}),
              HasSubstr("out is"));
  EXPECT_THAT(refusal(Activate{.x = x, .out = {poisoned_matrix(DType::kI8, 2, 32)}}),
              HasSubstr("no scales"));
}

}  // namespace
}  // namespace weft::test
