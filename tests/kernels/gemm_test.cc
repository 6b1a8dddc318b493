#include <algorithm>
#include <cmath>
#include <string>

#include "split_products.h"
#include "weft/tests/device/device_test.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using enum DType;

struct Shape {
  int m = 0;
  int n = 0;
  int k = 0;
};

struct Types {
  DType operands;
  DType out;
  GemmEngine engine = GemmEngine::kAuto;
};

class GemmTest : public DeviceTest {
 protected:
  std::vector<Types> all_types() {
    std::vector<Types> types{{kI8, kF32}, {kI8, kBF16}, {kI8, kF16},
                             {kF8, kF32}, {kF8, kBF16}, {kF8, kF16}};
    for (const DType dtype : float_dtypes()) {
      types.push_back({dtype, dtype});
      if (dtype != kF32) types.push_back({dtype, kF32});
    }
    if (!on_cuda()) return types;
    if (!device().info().multiplies_fp8) {
      std::erase_if(types, [](const Types& pair) { return pair.operands == kF8; });
    }
    std::vector<Types> by_engine;
    for (const GemmEngine engine : {GemmEngine::kBlas, GemmEngine::kOwn}) {
      for (const Types& pair : types) by_engine.push_back({pair.operands, pair.out, engine});
    }
    return by_engine;
  }

  Rows random_rows(DType dtype, int rows, int cols, int padding) {
    if (is_float(dtype)) return {normal_matrix(dtype, rows, cols, 1, padding)};
    // Some int8 values saturate. FP8 ones are small integers, whose sums even the 14 bits of the
    // tensor cores hold exactly; fp8_test.cc has the others.
    const float deviation = dtype == kI8 ? 60 : 3;
    std::normal_distribution<float> normal(0, deviation);
    std::vector<float> values(static_cast<std::size_t>(rows) * cols);
    std::ranges::generate(values, [&] { return std::round(normal(random())); });
    std::uniform_real_distribution<float> uniform(0.6F / deviation, 1.2F / deviation);
    std::vector<float> scales(rows);
    std::ranges::generate(scales, [&] { return uniform(random()); });
    return {matrix_of(values, dtype, rows, cols, padding), upload(scales)};
  }

  Gemm random_gemm(Shape shape, Types types, int padding = 0) {
    return {.x = random_rows(types.operands, shape.m, shape.k, padding),
            .w = random_rows(types.operands, shape.n, shape.k, 2 * padding),
            .bias = normal_matrix(types.out, 1, shape.n),
            .out = poisoned_matrix(types.out, shape.m, shape.n, padding),
            .engine = types.engine};
  }

  std::vector<double> reference(const Gemm& op) {
    const std::vector<double> x = read(op.x);
    const std::vector<double> w = read(op.w);
    const std::vector<double> bias = read(op.bias);
    const int depth = op.x.values.cols;
    std::vector<double> out;
    for (int m = 0; m < op.out.rows; ++m) {
      for (int n = 0; n < op.out.cols; ++n) {
        double sum = bias.empty() ? 0 : bias[n];
        for (int k = 0; k < depth; ++k) sum += x[m * depth + k] * w[n * depth + k];
        out.push_back(sum);
      }
    }
    return out;
  }

  std::vector<double> result(const Gemm& op) {
    stream().launch(op);
    return read(op.out);
  }

  void expect_correct(const Gemm& op) {
    const Matrix& x = op.x.values;
    // One rounding of the result, and float32 roundings of K products of about 1.
    const double summation_error = 8 * x.cols * unit_roundoff(kF32);
    EXPECT_TRUE(all_close(result(op), reference(op), unit_roundoff(op.out.dtype), summation_error))
        << name_of(x.dtype) << " to " << name_of(op.out.dtype) << ", M " << x.rows << ", N "
        << op.out.cols << ", K " << x.cols << ", " << name_of(op.engine) << " on " << op.sm_budget;
  }

  void expect_correct(std::initializer_list<Shape> shapes) {
    for (const Types types : all_types()) {
      for (const Shape shape : shapes) expect_correct(random_gemm(shape, types));
    }
  }

  // The same product for some of the rows, into a poisoned matrix of its own.
  Gemm for_rows(Gemm op, Range rows) {
    op.x = op.x.slice(rows);
    op.out = poisoned_matrix(op.out.dtype, rows.size(), op.out.cols);
    return op;
  }

  std::string refusal(const Gemm& op) {
    return error_of([&] { stream().launch(op); });
  }
};

TEST_F(GemmTest, MultipliesFewRows) {
  expect_correct({{1, 8, 16}, {1, 40, 5136}, {7, 104, 576}, {13, 56, 2576}, {29, 72, 2064}});
}

TEST_F(GemmTest, MultipliesManyRows) {
  expect_correct({{64, 40, 2576}, {65, 8, 16}, {131, 136, 272}, {515, 264, 48}});
}

TEST_F(GemmTest, TakesRowsJustAroundATile) {
  for (const int rows : {8, 9, 16, 17, 63, 127, 128, 129, 255, 256, 257}) {
    expect_correct({{rows, 136, 32}});
  }
}

TEST_F(GemmTest, RunsEverySizeOfTile) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU has one";
  for (const Types types : all_types()) {
    if (types.engine != GemmEngine::kOwn || types.out == kF32) continue;
    for (int rows = 16; rows <= 256; rows += 16) {
      Gemm op = random_gemm({rows - 3, 136, 656}, types);
      op.sm_budget = 1;
      expect_correct(op);
    }
  }
}

TEST_F(GemmTest, AddsUpTheSplitsOfADeepProductInAFixedOrder) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU splits nothing";
  for (const Types types : all_types()) {
    if (types.engine != GemmEngine::kOwn || types.out == kF32) continue;
    for (const auto [rows, cols, bytes, budget] : kSplitProducts) {
      Gemm op = random_gemm({rows, cols, bytes / size_of(types.operands)}, types);
      op.sm_budget = budget;
      expect_correct(op);
      const std::vector<double> first = read(op.out);
      for (int i = 0; i < 2; ++i) EXPECT_EQ(result(for_rows(op, {0, rows})), first);
    }
  }
}

// cuBLASLt's sums of these take two passes through the launcher's scratch.
TEST_F(GemmTest, TakesAnOutputLargerThanTheScratch) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU needs no scratch";
  expect_correct(random_gemm({259, 32768, 16}, {kI8, kBF16, GemmEngine::kBlas}));
}

TEST_F(GemmTest, TakesAnyNumberOfColumns) {
  expect_correct({{1, 1, 32}, {3, 101, 64}, {70, 51, 64}});
}

TEST_F(GemmTest, TakesAnyDepthOnTheCpuAndRefusesUnalignedRowsOnCuda) {
  if (on_cuda()) {
    EXPECT_THAT(refusal(random_gemm({2, 8, 24}, {kI8, kBF16})), HasSubstr("16 bytes"));
    EXPECT_THAT(refusal(random_gemm({2, 8, 16}, {kF32, kF32})), HasSubstr("bfloat16 or float16"));
  } else {
    expect_correct({{1, 5, 1}, {6, 50, 7}, {5, 9, 67}, {12, 5, 9221}});
  }
}

TEST_F(GemmTest, NeedsNoBias) {
  for (const Types types : all_types()) {
    for (const int rows : {2, 150}) {
      Gemm op = random_gemm({rows, 24, 64}, types);
      op.bias = {};
      expect_correct(op);
    }
  }
}

TEST_F(GemmTest, WritesTheBiasOrZerosForAnEmptyShard) {
  for (const Types types : all_types()) {
    for (const int rows : {1, 150}) {
      Gemm op = random_gemm({rows, 24, 0}, types);
      expect_correct(op);
      op.bias = {};
      expect_correct(op);
    }
  }
}

TEST_F(GemmTest, AcceptsAnEmptyOutput) {
  expect_correct({{0, 16, 32}, {3, 0, 32}});
}

TEST_F(GemmTest, KeepsToStridedSlices) {
  for (const Types types : all_types()) {
    for (const int rows : {5, 141}) {
      Gemm op = random_gemm({rows + 4, 43, 80}, types, 16);
      const Matrix whole = poisoned_matrix(types.out, rows + 4, 56);
      op.x = op.x.slice({3, rows + 3});
      op.w = op.w.slice({1, 41});
      op.bias = op.bias.slice_cols({0, 40});
      op.out = whole.slice_rows({3, rows + 3}).slice_cols({8, 48});
      expect_correct(op);
      EXPECT_EQ(std::ranges::count_if(read(whole), [](double v) { return !std::isnan(v); }),
                rows * 40);
    }
  }
}

TEST_F(GemmTest, SumsInt8Exactly) {
  // The sum climbs far past 2^24, where float32 drops odd terms, and then falls back to 127.
  constexpr int kDepth = 1 << 16;
  std::vector<float> w(kDepth, 127);
  std::fill(w.begin() + kDepth / 2, w.end(), -127);
  w.back() = -126;
  float* one = upload(std::vector{1.F});
  const Gemm op{.x = {matrix_of(std::vector<float>(kDepth, 127), kI8, 1, kDepth), one},
                .w = {matrix_of(w, kI8, 1, kDepth), one},
                .out = poisoned_matrix(kF32, 1, 1)};
  EXPECT_EQ(result(op), std::vector{127.0});
}

TEST_F(GemmTest, GivesARowTheSameBitsInAnyBatch) {
  constexpr Shape kShape{.m = 203, .n = 104, .k = 1040};
  for (const Types types : all_types()) {
    if (on_cuda() && types.operands != kI8) continue;  // The order of K follows the shape.
    const Gemm op = random_gemm(kShape, types);
    const std::vector<double> whole = result(op);
    for (const Range rows : {Range{0, 1}, Range{202, 203}, Range{5, 24}, Range{61, 190}}) {
      const auto expected = std::span(whole).subspan(rows.begin * kShape.n, rows.size() * kShape.n);
      EXPECT_TRUE(all_close(result(for_rows(op, rows)), expected, 0, 0));
    }
  }
}

// Operands beyond the cache's size change the order of the tiles. A slice of 128 rows has one order
// only, and is checked against the plain loop above.
TEST_F(GemmTest, GivesTheSameBitsInAnyOrderOfTiles) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU has one order";
  const Gemm whole = random_gemm({4096, 3072, 8192}, {kI8, kBF16});
  std::vector<double> expected;
  for (int row = 0; row < whole.out.rows; row += 128) {
    std::ranges::copy(result(for_rows(whole, {row, row + 128})), std::back_inserter(expected));
  }
  for (const int rows : {1217, 3072, 4096}) {
    EXPECT_TRUE(all_close(result(for_rows(whole, {0, rows})),
                          std::span(expected).first(rows * whole.out.cols), 0, 0));
  }
}

TEST_F(GemmTest, IsCorrectUnderAnySmBudget) {
  for (const Types types : all_types()) {
    if (types.out == kF32) continue;
    const Gemm whole = random_gemm({510, 504, 32}, types);
    for (const int budget : {1, 3, 8, 16, 1000}) {
      // From row 1, the scales are not aligned.
      Gemm op = for_rows(whole, {budget % 2, 510});
      op.sm_budget = budget;
      expect_correct(op);
    }
  }
}

TEST_F(GemmTest, WaitsForTheProductBeforeItInAGraph) {
  for (const int rows : {4, 40, 136}) {
    Gemm first = random_gemm({1, rows, 16384}, {kI8, kF32});
    for (const Types types : all_types()) {
      if (is_float(types.operands) || types.out != kBF16) continue;
      // A slow product writes the scales of a quick one.
      first = for_rows(first, {0, 1});
      Gemm second = random_gemm({rows, 16, 64}, types);
      second.x.scales = static_cast<float*>(first.out.data);
      second.sm_budget = 2;
      const auto graph = device().capture(stream(), [&] {
        stream().launch(first);
        stream().launch(second);
      });
      graph->replay();
      const std::vector<double> replayed = read(second.out);
      EXPECT_TRUE(all_close(replayed, result(second), 0, 0));
    }
  }
}

TEST_F(GemmTest, RefusesFp8OnAGpuWithoutIt) {
  if (device().info().multiplies_fp8) GTEST_SKIP() << "this device has FP8";
  EXPECT_THAT(refusal(random_gemm({4, 16, 32}, {kF8, kBF16})), HasSubstr("compute capability 8.9"));
}

TEST_F(GemmTest, RefusesOperandsThatDoNotFit) {
  const auto refusal_after = [&](DType operands, auto change) {
    Gemm op = random_gemm({4, 16, 32}, {operands, kBF16});
    change(op);
    return refusal(op);
  };
  EXPECT_THAT(refusal_after(kBF16, [](Gemm& op) { op.w.values.cols = 16; }), HasSubstr("w is"));
  EXPECT_THAT(refusal_after(kBF16, [](Gemm& op) { op.w.values.dtype = kI8; }), HasSubstr("w is"));
  EXPECT_THAT(refusal_after(kBF16, [](Gemm& op) { op.out.rows = 3; }), HasSubstr("out is"));
  EXPECT_THAT(refusal_after(kBF16, [](Gemm& op) { op.out.dtype = kF16; }), HasSubstr("out is"));
  EXPECT_THAT(refusal_after(kI8, [](Gemm& op) { op.out.dtype = kI8; }), HasSubstr("out is"));
  EXPECT_THAT(refusal_after(kI8, [](Gemm& op) { op.bias.dtype = kF32; }), HasSubstr("bias is"));
  EXPECT_THAT(refusal_after(kI8, [](Gemm& op) { op.w.scales = nullptr; }), HasSubstr("no scales"));
  EXPECT_THAT(refusal_after(kF8, [](Gemm& op) { op.w.values.dtype = kI8; }), HasSubstr("w is"));
  EXPECT_THAT(refusal_after(kF8, [](Gemm& op) { op.out.dtype = kF8; }), HasSubstr("out is"));
  EXPECT_THAT(refusal_after(kF8, [](Gemm& op) { op.x.scales = nullptr; }), HasSubstr("no scales"));
  EXPECT_THAT(refusal_after(kI8, [](Gemm& op) { op.sm_budget = -1; }), HasSubstr("sm_budget"));
  EXPECT_THAT(refusal(random_gemm({1, 1, 1 << 17}, {kI8, kF32})), HasSubstr("overflow"));
}

}  // namespace
}  // namespace weft::test
