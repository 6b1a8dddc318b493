#include <algorithm>
#include <cmath>

#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using enum DType;

class TransposeTest : public DeviceTest {
 protected:
  void expect_correct(const Transpose& op) {
    stream().launch(op);
    const std::vector<double> x = read(op.x);
    std::vector<double> expected;
    for (int c = 0; c < op.x.cols; ++c) {
      for (int r = 0; r < op.x.rows; ++r) expected.push_back(x[r * op.x.cols + c]);
    }
    EXPECT_TRUE(all_close(read(op.out), expected, 0, 0))
        << name_of(op.x.dtype) << " [" << op.x.rows << ", " << op.x.cols << "]";
  }
};

TEST_F(TransposeTest, TakesAnyDtypeAndShape) {
  const std::pair<int, int> shapes[] = {{0, 5},   {5, 0},    {1, 1},    {1, 300},  {300, 1},
                                        {64, 64}, {63, 129}, {130, 65}, {515, 200}};
  for (const DType dtype : {kF32, kF16, kBF16, kI8, kF8}) {
    for (const auto& [rows, cols] : shapes) {
      expect_correct(
          {.x = normal_matrix(dtype, rows, cols, 40), .out = poisoned_matrix(dtype, cols, rows)});
    }
  }
}

TEST_F(TransposeTest, KeepsToUnalignedSlices) {
  for (const DType dtype : {kF32, kBF16, kF8}) {
    const Matrix whole = poisoned_matrix(dtype, 80, 75);
    expect_correct({.x = normal_matrix(dtype, 70, 73, 40).slice_rows({1, 68}).slice_cols({3, 72}),
                    .out = whole.slice_rows({2, 71}).slice_cols({5, 72})});
    EXPECT_EQ(std::ranges::count_if(read(whole), [](double v) { return !std::isnan(v); }), 67 * 69);
  }
}

TEST_F(TransposeTest, ALaterGemmSeesAllOfItsWeights) {
  constexpr int kCols = 256;
  constexpr int kDepth = 1024;
  const Matrix stored = normal_matrix(kBF16, kDepth, kCols);
  // One slow block, beside which all that follows would start if nothing held it back.
  const Matrix long_row = normal_matrix(kBF16, 1, 1 << 18);
  const Gemm slow{.x = {long_row}, .w = {long_row}, .out = poisoned_matrix(kF32, 1, 1)};
  const Activate between{.x = stored.slice_rows({0, 1}), .out = poisoned_rows(kBF16, 1, kCols)};

  for (const int rows : {2, 200}) {
    for (const int kernels_between : {0, 1, 2}) {
      for (const bool in_graph : {false, true}) {
        const Gemm op{.x = {normal_matrix(kBF16, rows, kDepth)},
                      .w = {poisoned_matrix(kBF16, kCols, kDepth)},
                      .out = poisoned_matrix(kBF16, rows, kCols),
                      .engine = GemmEngine::kOwn};
        const auto chain = [&] {
          stream().launch(slow);
          stream().launch(Transpose{.x = stored, .out = op.w.values});
          for (int i = 0; i < kernels_between; ++i) stream().launch(between);
          stream().launch(op);
        };
        const auto graph = device().capture(stream(), chain);
        if (in_graph) {
          graph->replay();
        } else {
          chain();
        }
        const std::vector<double> at_once = read(op.out);
        stream().launch(op);
        EXPECT_TRUE(all_close(at_once, read(op.out), 0, 0))
            << rows << " rows, " << kernels_between << " between, graph " << in_graph;
      }
    }
  }
}

TEST_F(TransposeTest, RefusesAnOutputThatDoesNotFit) {
  const Matrix x = poisoned_matrix(kI8, 4, 4);
  const auto refusal = [&](const Matrix& out) {
    return error_of([&] { stream().launch(Transpose{.x = x, .out = out}); });
  };
  EXPECT_THAT(refusal(poisoned_matrix(kI8, 4, 5)), HasSubstr("out is int8 [4, 5]"));
  EXPECT_THAT(refusal(poisoned_matrix(kF8, 4, 4)), HasSubstr("out is float8_e4m3"));
  EXPECT_THAT(refusal(x), HasSubstr("memory of its own"));
}

}  // namespace
}  // namespace weft::test
