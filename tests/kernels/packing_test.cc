// Repack, QuantizeGroups and Dequantize.
#include <cmath>
#include <optional>

#include "packed_test.h"

namespace weft::test {
namespace {

using enum CodeLayout;
using enum Coding;
using enum DType;

// The nibbles 0, 1, 12, 7, 3, 10, 9, 15.
constexpr std::uint32_t kX = 0xF9A37C10;

class PackingTest : public PackedTest {
 protected:
  using Values = std::vector<double>;

  StoredCodes words(const std::vector<std::uint32_t>& data, int rows, CodeLayout layout,
                    int bits = 4) {
    const int cols = static_cast<int>(data.size()) / rows;
    return {Matrix::dense(upload(data), kI32, rows, cols), layout, bits};
  }

  // With a scale of 0.5 for every row.
  Values halves(const StoredCodes& codes, Coding coding, std::optional<float> zero = {}) {
    const int outputs = codes.outputs();
    const auto column = [&](float value) {
      return matrix_of(std::vector(outputs, value), kF16, outputs, 1);
    };
    const PackedWeights to =
        allocated({coding, kBF16, outputs, codes.inputs(), codes.inputs()}, zero.has_value());
    stream().launch(Repack{codes, 0, 0, column(0.5), zero ? column(*zero) : Matrix{}, to});
    return dequantized(to);
  }

  void expect_round_trip(const Format& format, std::initializer_list<Block> blocks) {
    for (const DType dtype : float_dtypes()) {
      for (const Block block : blocks) {
        const Layer layer = packed_layer(format, dtype, block);
        EXPECT_TRUE(all_close(dequantized(layer.repack.to), layer.weights, 0, 0))
            << format << ", " << name_of(dtype) << " [" << block.outputs << ", " << block.inputs
            << "] from [" << block.first_output << ", " << block.first_input << "]";
      }
    }
  }

  // Runs `op` on arrays of all ones and again on arrays of zeros, which leaves a trace wherever it
  // writes too little or too much.
  template <typename Operator>
  void expect_arrays_filled(const Operator& op) {
    const PackedWeights& w = op.to;
    std::vector<std::span<std::uint8_t>> arrays{
        {reinterpret_cast<std::uint8_t*>(w.codes), w.code_bytes()}};
    for (void* array : {w.scales, w.zeros}) {
      if (array != nullptr) arrays.emplace_back(static_cast<std::uint8_t*>(array), w.scale_bytes());
    }
    stream().launch(op);
    for (const auto array : arrays) {
      const std::vector<std::uint8_t> first = download(array.data(), array.size());
      stream().copy(array.data(), upload(std::vector<std::uint8_t>(array.size())), array.size());
      stream().launch(op);
      EXPECT_TRUE(download(array.data(), array.size()) == first);
      EXPECT_TRUE(download(array.data() + array.size(), kGuardBytes) ==
                  std::vector<std::uint8_t>(kGuardBytes, 0xFF));
    }

    const Values scales = read(Matrix::dense(w.scales, w.dtype, 1, w.panels() * w.panel_scales()));
    const bool table = w.coding == kTable4;
    for (int n = 0; n < w.panels() * kPanelRows; ++n) {
      for (int i = 0; i < (table ? kTableEntries : w.groups()); ++i) {
        if (n < w.outputs && i * w.group < w.depth) continue;
        ASSERT_EQ(scales[table ? n * kTableEntries + i : w.scale_index(n, i)], 0) << n << ", " << i;
      }
    }
  }

  QuantizeGroups quantizing(const Matrix& w, int group) {
    return {w, allocated({kUint4, w.dtype, w.rows, w.cols, w.cols, group})};
  }

  Values quantized(const Matrix& w, int group) {
    const QuantizeGroups op = quantizing(w, group);
    stream().launch(op);
    return dequantized(op.to);
  }
};

TEST(PackedWeights, EveryWeightOfAPanelHasOneFieldAndEveryGroupOneScale) {
  for (const Coding coding : {kUint4, kUint8}) {
    const PackedWeights w{coding, kBF16, 32, 256, 256, 32};
    std::vector<int> fields(kPanelRows * w.depth);
    for (int word = 0; word < w.panel_words(); ++word) {
      for (int field = 0; field < w.codes_per_word(); ++field) {
        const auto [row, col] = w.place_of(word, field);
        ++fields.at(col * kPanelRows + row);
      }
    }
    EXPECT_EQ(fields, std::vector(fields.size(), 1));
    std::vector<int> scales(w.outputs * w.groups());
    for (int i = 0; i < std::ssize(scales); ++i) {
      ++scales.at(w.scale_index(i % w.outputs, i / w.outputs));
    }
    EXPECT_EQ(scales, std::vector(scales.size(), 1));
  }
}

TEST_F(PackingTest, ReadsAKnownWordOfCompressedTensorsAndGptq) {
  for (const CodeLayout layout : {kAlongRows, kAlongColumns}) {
    EXPECT_EQ(halves(words({kX}, 1, layout), kUint4), (Values{-4, -3.5, 2, -.5, -2.5, 1, .5, 3.5}));
    EXPECT_EQ(halves(words({kX}, 1, layout), kUint4, 7), (Values{-3.5, -3, 2.5, 0, -2, 1.5, 1, 4}));
  }
}

TEST_F(PackingTest, ReadsAKnownWordOfAwq) {
  const Values weights = halves(words(std::vector(8, kX), 8, kAwq), kUint4, 8);
  const Values outputs{-4, -2.5, -3.5, 1, 2, 0.5, -0.5, 3.5};
  for (int i = 0; i < 64; ++i) EXPECT_EQ(weights[i], outputs[i / 8]) << i;
}

TEST_F(PackingTest, ReadsKnownCodesOfThreeBitsAcrossWords) {
  const Values weights =
      halves(words({0x88FAC688, 0xC688FAC6, 0xFAC688FA}, 3, kAlongColumns, 3), kUint4, 0);
  ASSERT_EQ(weights.size(), 32U);
  for (int k = 0; k < 32; ++k) EXPECT_EQ(weights[k], k % 8 * 0.5) << k;
}

TEST_F(PackingTest, ReadsKnownWordsOfMarlin) {
  const CodeOf code = [](int n, int k) { return (k + n / 2) % 16; };
  const std::vector<std::uint32_t> data = words_of(kMarlin, 4, 128, 32, code);
  EXPECT_EQ(data[0], 0xD591C480);
  EXPECT_EQ(data[1], 0x5D194C08U);
  const Values weights = halves(words(data, 2, kMarlin), kUint4);
  for (int i = 0; i < 128 * 32; ++i) ASSERT_EQ(weights[i], (code(i / 32, i % 32) - 8) * 0.5) << i;
}

TEST_F(PackingTest, ReadsKnownBytes) {
  const auto bytes = [&](std::vector<std::uint8_t> data, DType dtype) {
    data.resize(8);
    return StoredCodes{Matrix::dense(upload(data), dtype, 1, 8), kBytes, 8};
  };
  const StoredCodes int8 = bytes({0x80, 0xFF, 0x7F}, kI8);
  EXPECT_EQ(halves(int8, kUint8), (Values{-64, -0.5, 63.5, 0, 0, 0, 0, 0}));
  EXPECT_EQ(halves(int8, kUint8, 128 - 3), (Values{-62.5, 1, 65, 1.5, 1.5, 1.5, 1.5, 1.5}));
  EXPECT_EQ(halves(bytes({0x38, 0xC4, 0x7E, 0x01}, kF8), kFp8),
            (Values{0.5, -1.5, 224, 0x1p-10, 0, 0, 0, 0}));
  if (!on_cuda()) {
    EXPECT_TRUE(std::isnan(halves(bytes({0x7F}, kF8), kFp8)[0]));
  }
}

TEST_F(PackingTest, ReadsAKnownWordThroughATable) {
  std::vector<float> squares(kTableEntries);
  for (int code = 0; code < kTableEntries; ++code) squares[code] = code * code;
  const Repack op{.codes = words({kX}, 1, kAlongColumns),
                  .scales = matrix_of(squares, kF16, 1, kTableEntries),
                  .to = allocated({kTable4, kBF16, 1, 8, 8})};
  stream().launch(op);
  EXPECT_EQ(dequantized(op.to), (Values{0, 1, 144, 49, 9, 100, 81, 225}));
}

TEST_F(PackingTest, ReadsAKnownWordWhoseColumnsAlternateBetweenGroups) {
  std::vector<std::int32_t> order(20, -1);
  for (int k = 0; k < 8; ++k) order[k % 2 * 16 + k / 2] = k;
  Repack op{.codes = words({kX}, 1, kAlongRows),
            .scales = matrix_of(std::vector{0.5F, 2.F}, kF32, 1, 2),
            .to = allocated({kUint4, kF16, 1, 8, 20, 16})};
  op.to.order = upload(order);
  stream().launch(op);
  EXPECT_EQ(dequantized(op.to), (Values{-4, -14, 2, -2, -2.5, 4, 0.5, 14}));
}

TEST_F(PackingTest, EveryWeightIsItsExactValueRoundedOnce) {
  for (const Format& format : all_formats()) {
    expect_round_trip(format, {{1, 8}, {16, 128}, {37, 200}, {19, 1096}});
  }
}

TEST_F(PackingTest, TakesAnyBlockOfEveryLayout) {
  std::vector<Format> formats{{kUint4, kAwq},
                              {kUint4, kMarlin},
                              {kUint8, kBytes, 8},
                              {kFp8, kBytes, 8},
                              {kUint8, kAlongRows, 4, 64, true}};
  for (const CodeLayout layout : {kAlongRows, kAlongColumns}) {
    for (const int bits : {2, 3, 4, 8}) {
      formats.push_back({bits == 8 ? kUint8 : kUint4, layout, bits, 32, true});
    }
  }
  for (Format format : formats) {
    for (const bool order : {false, true}) {
      format.order = order;
      expect_round_trip(format, {{64, 128, 64, 128}, {70, 136, 3, 5}, {9, 24, 61, 107}});
    }
  }
}

TEST_F(PackingTest, TakesAnEmptyBlock) {
  for (const Format& format : all_formats()) {
    expect_round_trip(format, {{0, 32}, {20, 0}, {0, 0}, {0, 32, 64, 0}, {20, 0, 0, 64}});
  }
}

TEST_F(PackingTest, TakesAnyWidth) {
  for (const Format& format : main_formats()) expect_round_trip(format, {{3, 1}, {17, 131}});
}

TEST_F(PackingTest, RoundsScalesToTheDtypeOfTheWeights) {
  for (const DType dtype : float_dtypes()) {
    for (const DType given : {kF32, kF16, kBF16}) {
      // Codes of 9, one step above their zero.
      const Repack op{.codes = words(std::vector(40, 0x99999999), 40, kAlongRows),
                      .scales = normal_matrix(given, 40, 1),
                      .to = allocated({kUint4, dtype, 40, 8, 8})};
      stream().launch(op);
      Values expected;
      for (const double scale : read(op.scales)) {
        expected.insert(expected.end(), 8, rounded(scale, dtype));
      }
      EXPECT_TRUE(all_close(dequantized(op.to), expected, 0, 0)) << name_of(given);
    }
  }
}

// Among these are ties, and in float16 subnormal scales and weights.
TEST_F(PackingTest, KeepsEveryCodeExactUnderSmallAndLargeScales) {
  constexpr int kOutputs = 128;
  for (const DType dtype : float_dtypes()) {
    for (const Coding coding : {kUint4, kUint8, kFp8}) {
      Layer layer = stored_layer({coding, coding == kFp8 ? kBytes : kAlongRows, bits_of(coding), 0},
                                 dtype, {kOutputs, 1024});
      std::vector<float> scales(kOutputs, 1);
      layer.repack.scales = matrix_of(scales, dtype, kOutputs, 1);
      stream().launch(layer.repack);
      Values expected = dequantized(layer.repack.to);

      for (int n = 0; n < kOutputs; ++n) {
        scales[n] = rounded(std::ldexp(n % 3 == 0 ? 1.5 : uniform(1, 2), n % 29 - 23), dtype);
      }
      for (int i = 0; double& weight : expected)
        weight = rounded(weight * scales[i++ / 1024], dtype);
      layer.repack.scales = matrix_of(scales, dtype, kOutputs, 1);
      stream().launch(layer.repack);
      EXPECT_TRUE(all_close(dequantized(layer.repack.to), expected, 0, 0))
          << name_of(dtype) << ", coding " << static_cast<int>(coding);
    }
  }
}

TEST_F(PackingTest, FillsItsArraysAndGivesPaddingAScaleOfZero) {
  for (const Format& format : all_formats()) {
    SCOPED_TRACE(format);
    expect_arrays_filled(stored_layer(format, kBF16, {21, 136}).repack);
  }
  for (const int group : {16, 128}) {
    expect_arrays_filled(quantizing(normal_matrix(kF16, 21, 136), group));
  }
}

TEST_F(PackingTest, FillsTheSlicesOfFusedWeightsOneByOne) {
  for (Format format : all_formats()) {
    format.order = false;
    Layer first = stored_layer(format, kF16, {32, 136});
    Layer second = stored_layer(format, kF16, {21, 136, 5});
    PackedWeights fused = first.repack.to;
    fused.outputs = 53;
    fused = allocated(fused, format.zeros);
    first.repack.to = fused.slice({0, 32});
    second.repack.to = fused.slice({32, 53});
    stream().launch(second.repack);
    stream().launch(first.repack);
    first.weights.insert(first.weights.end(), second.weights.begin(), second.weights.end());
    EXPECT_TRUE(all_close(dequantized(fused), first.weights, 0, 0)) << format;
  }
}

TEST_F(PackingTest, QuantizesEachGroupToTheNearestOfSixteenSteps) {
  for (const DType dtype : float_dtypes()) {
    for (const int group : {16, 32, 64, 128}) {
      for (const Block block : {Block{1, 8}, {37, 200}, {16, 1152}, {0, 32}, {5, 0}}) {
        const Matrix w = normal_matrix(dtype, block.outputs, block.inputs, 0.02F, 8);
        Values expected = read(w);
        for (int n = 0; n < w.rows; ++n) {
          for (int k = 0; k < w.cols; k += group) {
            const std::span values(&expected[n * w.cols + k], std::min(group, w.cols - k));
            double peak = 0;
            for (const double value : values) peak = std::max(peak, std::abs(value));
            const double scale = rounded(peak / 7.5, dtype);
            for (double& value : values) {
              const double steps = std::nearbyint(rounded(value / scale, kF32));
              value = rounded(std::clamp(steps, -8.0, 7.0) * scale, dtype);
            }
          }
        }
        EXPECT_TRUE(all_close(quantized(w, group), expected, 0, 0))
            << name_of(dtype) << " [" << w.rows << ", " << w.cols << "], group " << group;
      }
    }
  }
}

TEST_F(PackingTest, QuantizesTiesToEvenStepsAndZerosToZeros) {
  // The scale is 7, whose reciprocal is not exact.
  std::vector<float> values(32);
  Values expected(32);
  for (int k = 0; k < 16; ++k) {
    values[k] = 7 * (k - 7.5F);
    expected[k] = 7 * std::min((k + 1) / 2 * 2 - 8, 7);
  }
  for (const DType dtype : float_dtypes()) {
    EXPECT_EQ(quantized(matrix_of(values, dtype, 1, 32), 16), expected);
  }
  // Its scale is too small for float16.
  EXPECT_EQ(quantized(matrix_of(std::vector(16, 0x1p-24F), kF16, 1, 16), 16), Values(16, 0));
}

TEST_F(PackingTest, RefusesMalformedWeights) {
  const PackedWeights good = packed_layer({.zeros = true}, kBF16, {16, 32}).repack.to;
  const Dequantize op{good, poisoned_matrix(kBF16, 16, 32)};
  using Change = void (*)(PackedWeights&);
  const std::pair<Change, const char*> cases[] = {
      {[](PackedWeights& w) { w.dtype = kF8; }, "dtype is not a float type"},
      {[](PackedWeights& w) { w.outputs = -1; }, "outputs is -1"},
      {[](PackedWeights& w) { w.inputs = -1; }, "inputs is -1"},
      {[](PackedWeights& w) { w.depth = 31; }, "depth is 31"},
      {[](PackedWeights& w) { w.depth = 33; }, "depth is 33"},
      {[](PackedWeights& w) { w.group = 8; }, "group is not"},
      {[](PackedWeights& w) { w.group = 48; }, "group is not"},
      {[](PackedWeights& w) { w.group = 256; }, "group is not"},
      {[](PackedWeights& w) { w.coding = kTable4; }, "tables take no group"},
      {[](PackedWeights& w) { w.coding = kFp8; }, "only integer codes take zeros"},
      {[](PackedWeights& w) { w.codes = nullptr; }, "no codes"},
      {[](PackedWeights& w) { w.scales = nullptr; }, "no scales"},
      {[](PackedWeights& w) { ++w.codes; }, "must start on 16 bytes"},
      {[](PackedWeights& w) { w.zeros = w.codes + 2; }, "must start on 16 bytes"},
      {[](PackedWeights& w) { w.outputs = 15; }, "Dequantize: out is"},
      {[](PackedWeights& w) { w.dtype = kF16; }, "Dequantize: out is"}};
  for (const auto& [change, message] : cases) {
    EXPECT_THAT(refusal_after(op, [&](Dequantize& bad) { change(bad.w); }), HasSubstr(message));
  }
}

TEST_F(PackingTest, RefusesCodesScalesAndZerosThatDoNotFit) {
  const Repack good = stored_layer({.group = 16, .zeros = true}, kBF16, {16, 32}).repack;
  using Change = void (*)(Repack&);
  const std::pair<Change, const char*> cases[] = {
      {[](Repack& op) { op.to.group = 24; }, "Repack: the weights' group"},
      {[](Repack& op) { op.codes.data.dtype = kF32; }, "codes is float32"},
      {[](Repack& op) { op.codes.data.data = op.codes.data.row(0) + 2; }, "not aligned"},
      {[](Repack& op) { op.codes.layout = kBytes; }, "expected int8"},
      {[](Repack& op) { op.codes.bits = 0; }, "that many bits"},
      {[](Repack& op) { op.codes.bits = 5; }, "that many bits"},
      {[](Repack& op) { op.codes = {op.codes.data, kAwq, 2}; }, "that many bits"},
      {[](Repack& op) { op.codes.bits = 8; }, "more bits than"},
      {[](Repack& op) { op.to.coding = kFp8, op.to.zeros = nullptr; }, "come as bytes"},
      {[](Repack& op) { op.first_output = 1; }, "outside of codes"},
      {[](Repack& op) { op.first_output = -1; }, "outside of codes"},
      {[](Repack& op) { op.first_input = 1; }, "outside of codes"},
      {[](Repack& op) { op.first_input = -1; }, "outside of codes"},
      {[](Repack& op) { op.scales.cols = 1; }, "scales is"},
      {[](Repack& op) { op.scales.dtype = kI32; }, "scales is int32"},
      {[](Repack& op) { op.zeros.rows = 15; }, "zeros is"},
      {[](Repack& op) { op.zeros = {}; }, "zeros is"},
      {[](Repack& op) { op.to.zeros = nullptr; }, "have no zeros"}};
  for (const auto& [change, message] : cases) {
    EXPECT_THAT(refusal_after(good, change), HasSubstr(message));
  }
}

TEST_F(PackingTest, RefusesToQuantizeIntoAnotherForm) {
  const QuantizeGroups good = quantizing(normal_matrix(kBF16, 16, 32), 32);
  using Change = void (*)(QuantizeGroups&);
  const std::pair<Change, const char*> cases[] = {
      {[](QuantizeGroups& op) { op.to.coding = kUint8; }, "4-bit codes in groups"},
      {[](QuantizeGroups& op) { op.to.group = 0; }, "4-bit codes in groups"},
      {[](QuantizeGroups& op) { op.to.zeros = op.to.scales; }, "without zeros"},
      {[](QuantizeGroups& op) { op.w.dtype = kF16; }, "QuantizeGroups: w is float16"},
      {[](QuantizeGroups& op) { op.w.cols = 16; }, "QuantizeGroups: w is"}};
  for (const auto& [change, message] : cases) {
    EXPECT_THAT(refusal_after(good, change), HasSubstr(message));
  }
}

}  // namespace
}  // namespace weft::test
