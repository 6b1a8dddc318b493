#include "packed_test.h"

namespace weft::test {
namespace {

using enum DType;

class PackedGemmTest : public PackedTest {
 protected:
  struct Options {
    bool bias = true;
    int margin = 8;  // Of `out`.
  };

  // `rows` ascend. Each is multiplied into the weights' dtype and into float32.
  void expect_correct(const PackedWeights& w, std::span<const double> weights,
                      std::span<const int> rows, Options options) {
    const Matrix all_x = normal_matrix(w.dtype, rows.back(), w.inputs);
    const std::vector<double> bias = read(normal_matrix(w.dtype, options.bias ? 1 : 0, w.outputs));
    const std::vector<double> expected = product(read(all_x), weights, bias, all_x.rows, w.outputs);
    for (const int count : rows) {
      const Matrix x = among_poison(all_x.slice_rows({0, count}));
      for (const DType dtype : {w.dtype, kF32}) {
        PackedGemm op{
            .x = x, .w = w, .out = guarded_matrix(dtype, count, w.outputs, options.margin)};
        if (options.bias) {
          op.bias = matrix_of(std::vector<float>(bias.begin(), bias.end()), dtype, 1, w.outputs);
        }
        SCOPED_TRACE(::testing::Message() << name_of(w.dtype) << " to " << name_of(dtype) << ", M "
                                          << count << ", N " << w.outputs << ", K " << w.inputs);
        stream().launch(op);
        ASSERT_TRUE(holds_sums(op.out, expected, w.inputs));
        ASSERT_TRUE(band_is_intact(op.out));
      }
    }
  }

  void expect_correct(const std::vector<Format>& formats, Block block, std::span<const int> rows,
                      Options options) {
    for (const Format& format : formats) {
      SCOPED_TRACE(format);
      for (const DType dtype : float_dtypes()) {
        const Layer layer = packed_layer(format, dtype, block);
        expect_correct(layer.repack.to, layer.weights, rows, options);
      }
    }
  }

  // Each row of x picks one input, so the result is exact.
  void expect_weights_picked(const Layer& layer, int rows) {
    const PackedWeights& w = layer.repack.to;
    std::vector<float> x(rows * w.inputs);
    std::vector<double> expected;
    for (int m = 0; m < rows; ++m) {
      const int k = between(0, w.inputs - 1);
      x[m * w.inputs + k] = 1;
      for (int n = 0; n < w.outputs; ++n) expected.push_back(layer.weights[n * w.inputs + k]);
    }
    const Matrix picks = matrix_of(x, w.dtype, rows, w.inputs);
    for (const DType dtype : {w.dtype, kF32}) {
      EXPECT_TRUE(all_close(result(picks, w, dtype), expected, 0, 0))
          << name_of(w.dtype) << " to " << name_of(dtype) << ", M " << rows;
    }
  }

  std::vector<double> result(const Matrix& x, const PackedWeights& w, DType dtype) {
    const Matrix out = poisoned_matrix(dtype, x.rows, w.outputs);
    stream().launch(PackedGemm{.x = x, .w = w, .out = out});
    return read(out);
  }
};

TEST_F(PackedGemmTest, MultipliesEveryFormatByAnyNumberOfRows) {
  const std::span rows(kProductRows);
  expect_correct(all_formats(), {24, 136}, rows.first(on_cuda() ? rows.size() : 10), {});
  expect_correct(main_formats(), {24, 136}, rows, {});
}

TEST_F(PackedGemmTest, MultipliesSeveralBlocksOfOutputsAndInputs) {
  expect_correct(all_formats(), {on_cuda() ? 136 : 56, 648}, std::array{1, 9, 17}, {});
  expect_correct(main_formats(), {on_cuda() ? 264 : 104, 648}, std::array{33, 65, 129}, {});
}

// A GPU deals such a depth out to several blocks.
TEST_F(PackedGemmTest, MultipliesLongRowsByFewOutputs) {
  if (on_cuda()) {
    expect_correct(all_formats(), {72, 4096}, std::span(kProductRows).first(11), {});
    expect_correct(main_formats(), {40, 14344}, kProductRows, {.margin = 3});
  }
  expect_correct(main_formats(), {21, 4104}, std::array{1, 5}, {});
}

TEST_F(PackedGemmTest, TakesAnyNumberOfOutputsAtAnyAddress) {
  for (const int outputs : {1, 15, 17, 51}) {
    expect_correct(main_formats(), {outputs, 8}, kProductRows, {.margin = outputs % 4});
  }
  expect_correct(main_formats(), {32, 8}, kProductRows, {.margin = 1});
}

TEST_F(PackedGemmTest, NeedsNoBias) {
  expect_correct(main_formats(), {32, 128}, kProductRows, {.bias = false, .margin = 0});
}

TEST_F(PackedGemmTest, WritesTheBiasOrZerosForAnEmptyShard) {
  for (const bool bias : {false, true}) {
    expect_correct(main_formats(), {24, 0}, kProductRows, {.bias = bias});
  }
}

TEST_F(PackedGemmTest, AcceptsAnEmptyOutput) {
  expect_correct(main_formats(), {0, 32}, std::array{0, 1, 1100}, {});
  expect_correct(main_formats(), {16, 32}, std::array{0}, {});
}

TEST_F(PackedGemmTest, TakesOutputsThatFillAGpuWithItsWidestTiles) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU has one tile";
  for (const Format& format : {main_formats()[0], Format{.group = 128}, Format{.group = 32}}) {
    for (const DType dtype : float_dtypes()) {
      const Layer layer = packed_layer(format, dtype, {8520, 272});
      for (const int rows : {1, 8, 16, 32, 130}) expect_weights_picked(layer, rows);
    }
  }
}

TEST_F(PackedGemmTest, SplitsKAmongBlocksThatFillAGpu) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU does not split K";
  const Layer layer = packed_layer(main_formats()[0], kBF16, {2040, 8192});
  for (const int rows : {1, 16, 32, 50, 128, 200}) expect_weights_picked(layer, rows);
}

TEST_F(PackedGemmTest, TakesAnyDepthOnTheCpuAndRefusesUnalignedRowsOnCuda) {
  if (on_cuda()) {
    const PackedWeights w = packed_layer({}, kBF16, {16, 16}).repack.to;
    const Matrix x = normal_matrix(kBF16, 2, 24).slice_cols({4, 20});
    EXPECT_THAT(error_of([&] { result(x, w, kBF16); }), HasSubstr("16 bytes"));
    PackedWeights wide = w;
    wide.dtype = kF32;
    EXPECT_THAT(error_of([&] { result(normal_matrix(kF32, 2, 16), wide, kF32); }),
                HasSubstr("float16"));
  } else {
    for (const int inputs : {1, 67, 513}) {
      expect_correct(main_formats(), {9, inputs}, std::array{1, 6}, {});
    }
  }
}

TEST_F(PackedGemmTest, MultipliesByASliceOfFusedWeights) {
  for (const Format& format : all_formats()) {
    SCOPED_TRACE(format);
    const Layer layer = packed_layer(format, kBF16, {88, 72, 3, 40});
    for (const Range range : {Range{0, 24}, Range{48, 88}}) {
      expect_correct(layer.repack.to.slice(range),
                     std::span(layer.weights).subspan(range.begin * 72),
                     std::array{1, 33, on_cuda() ? 1100 : 66}, {});
    }
  }
}

// Random FP8 codes take in the subnormals, and in float16 give subnormal weights.
TEST_F(PackedGemmTest, MultipliesByExactlyTheRoundedWeights) {
  for (const Format& format : all_formats()) {
    SCOPED_TRACE(format);
    for (const DType dtype : float_dtypes()) {
      const Layer layer = packed_layer(format, dtype, {72, 264});
      for (const int rows : kProductRows) {
        if (on_cuda() || rows <= 65) expect_weights_picked(layer, rows);
      }
    }
  }
}

TEST_F(PackedGemmTest, ReordersMoreRowsThanFitTheScratch) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU needs no scratch";
  const Layer layer = packed_layer(main_formats()[1], kBF16, {24, 16384});
  ASSERT_NE(layer.repack.to.order, nullptr);
  expect_weights_picked(layer, 1100);
}

TEST_F(PackedGemmTest, ReordersRowsThatAreLongerThanSharedMemory) {
  if (!on_cuda()) GTEST_SKIP() << "the CPU has no such limit";
  expect_weights_picked(packed_layer(main_formats()[1], kBF16, {8, 120'000}), 3);
}

TEST_F(PackedGemmTest, GivesARowTheSameBitsInAnyBatch) {
  if (on_cuda()) GTEST_SKIP() << "a GPU picks its kernel by the number of rows";
  constexpr int kOutputs = 56;
  for (const Format& format : all_formats()) {
    const PackedWeights w = packed_layer(format, kBF16, {kOutputs, 1160}).repack.to;
    const Matrix x = normal_matrix(kBF16, 71, w.inputs);
    const std::vector<double> whole = result(x, w, kF32);
    for (const Range rows : {Range{0, 1}, Range{70, 71}, Range{5, 8}, Range{3, 68}}) {
      const auto expected = std::span(whole).subspan(rows.begin * kOutputs, rows.size() * kOutputs);
      EXPECT_TRUE(all_close(result(x.slice_rows(rows), w, kF32), expected, 0, 0)) << format;
    }
  }
}

TEST_F(PackedGemmTest, WaitsForItsWeightsAndItsInputInAGraph) {
  constexpr int kWidth = 256;
  const int depth = on_cuda() ? 4096 : 64;
  for (const Format& format : main_formats()) {
    for (const int rows : {1, 20, 100, on_cuda() ? 1100 : 2}) {
      const Layer slow = stored_layer(format, kBF16, {kWidth, depth});
      const Layer quick = stored_layer(format, kBF16, {16, kWidth});
      // So small that the second product, too, has the terms of about 1 that the bound is for.
      const PackedGemm first{.x = normal_matrix(kBF16, rows, depth, 1 / 256.F),
                             .w = slow.repack.to,
                             .out = poisoned_matrix(kBF16, rows, kWidth)};
      const PackedGemm second{
          .x = first.out, .w = quick.repack.to, .out = poisoned_matrix(kF32, rows, 16)};
      const auto graph = device().capture(stream(), [&] {
        stream().launch(quick.repack);
        stream().launch(slow.repack);
        stream().launch(first);
        stream().launch(second);
      });
      const std::vector<double> hidden = product(read(first.x), slow.weights, {}, rows, kWidth);
      // The second replay meets whatever the first left in the scratch.
      for (int replay = 0; replay < 2; ++replay) {
        graph->replay();
        EXPECT_TRUE(holds_sums(first.out, hidden, depth)) << format << ", M " << rows;
        EXPECT_TRUE(
            holds_sums(second.out, product(read(first.out), quick.weights, {}, rows, 16), kWidth))
            << format << ", M " << rows;
        stream().copy(first.out.data, poisoned(first.out.bytes()), first.out.bytes());
      }
    }
  }
}

TEST_F(PackedGemmTest, RefusesOperandsThatDoNotFit) {
  const PackedGemm good{.x = normal_matrix(kBF16, 4, 32),
                        .w = packed_layer({}, kBF16, {16, 32}).repack.to,
                        .bias = normal_matrix(kBF16, 1, 16),
                        .out = poisoned_matrix(kBF16, 4, 16)};
  using Change = void (*)(PackedGemm&);
  const std::pair<Change, const char*> cases[] = {
      {[](PackedGemm& op) { op.w.scales = nullptr; }, "PackedGemm: the weights have no scales"},
      {[](PackedGemm& op) { op.x.cols = 16; }, "x is bfloat16 [4, 16]"},
      {[](PackedGemm& op) { op.x.dtype = kF16; }, "x is float16"},
      {[](PackedGemm& op) { op.x.dtype = kI8; }, "x is int8"},
      {[](PackedGemm& op) { op.x.stride = 16; }, "x has stride 16"},
      {[](PackedGemm& op) { op.out.rows = 3; }, "out is bfloat16 [3, 16]"},
      {[](PackedGemm& op) { op.out.dtype = kF16; }, "out is float16"},
      {[](PackedGemm& op) { op.out.data = nullptr; }, "out has no data"},
      {[](PackedGemm& op) { op.bias.dtype = kF32; }, "bias is float32"},
      {[](PackedGemm& op) { op.bias.cols = 8; }, "bias is bfloat16 [1, 8]"}};
  for (const auto& [change, message] : cases) {
    EXPECT_THAT(refusal_after(good, change), HasSubstr(message));
  }
}

}  // namespace
}  // namespace weft::test
