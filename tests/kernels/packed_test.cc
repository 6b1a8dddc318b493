#include "packed_test.h"

#include <cmath>

namespace weft::test {
namespace {

using enum CodeLayout;
using enum Coding;

double fp8_value(int code) {
  const int exponent = code >> 3 & 15;
  const double magnitude =
      std::ldexp((code & 7) + (exponent > 0 ? 8 : 0), std::max(exponent, 1) - 10);
  return code < 0x80 ? magnitude : -magnitude;
}

int words_per_row(CodeLayout layout, int bits, int outputs, int inputs) {
  if (layout == kAlongRows) return ceil_div(inputs * bits, 32);
  if (layout == kAlongColumns) return outputs;
  return layout == kAwq ? outputs / 8 : 2 * outputs;
}

// Nibble p of word [r, c], in the two layouts that shuffle.
int nibble_of(CodeLayout layout, int r, int c, int p, const CodeOf& code) {
  constexpr std::array kAwqOutputs{0, 2, 4, 6, 1, 3, 5, 7};
  if (layout == kAwq) return code(8 * c + kAwqOutputs[p], r);
  const int t = c % 128 / 4;
  return code(64 * (c / 128) + 16 * (c % 4) + t / 4 + 8 * (p / 2 % 2),
              16 * r + 2 * (t % 4) + 8 * (p % 2) + p / 4);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Format& format) {
  constexpr std::array kCodings{"uint4", "uint8", "fp8", "table4"};
  constexpr std::array kLayouts{"bytes", "along rows", "along columns", "AWQ", "Marlin"};
  return stream << kCodings[static_cast<int>(format.coding)] << " from " << format.bits << " bits "
                << kLayouts[static_cast<int>(format.layout)] << ", group " << format.group
                << (format.zeros ? ", zeros" : "") << (format.order ? ", order" : "");
}

std::vector<Format> all_formats() {
  constexpr std::pair<CodeLayout, int> kNarrow[] = {
      {kAlongRows, 4}, {kAlongColumns, 3}, {kAwq, 4},       {kAlongColumns, 2},
      {kMarlin, 4},    {kAlongRows, 3},    {kAlongRows, 2}, {kAlongColumns, 4}};
  constexpr std::array kWide{kBytes, kAlongRows, kAlongColumns};
  std::vector<Format> formats{{kTable4, kAlongColumns, 4, 0},
                              {kTable4, kAlongColumns, 4, 0, false, true}};
  for (int i = 0; const int group : {0, 16, 32, 64, 128}) {
    for (const bool zeros : {false, true}) {
      const auto [layout, bits] = kNarrow[i % std::size(kNarrow)];
      formats.push_back({kUint4, layout, bits, group, zeros, i % 3 == 0});
      formats.push_back({kUint8, kWide[i % kWide.size()], 8, group, zeros, i % 4 == 1});
      ++i;
    }
    formats.push_back({kFp8, kBytes, 8, group, false, group == 32});
  }
  return formats;
}

std::vector<Format> main_formats() {
  return {{kUint4, kAwq, 4, 128, true},
          {kUint8, kAlongColumns, 8, 32, false, true},
          {kFp8, kBytes, 8, 0},
          {kTable4, kAlongColumns, 4, 0}};
}

double rounded(double value, DType dtype) {
  if (value == 0) return 0;
  const int least_exponent = dtype == DType::kF16 ? -14 : -126;
  const double step =
      std::ldexp(2 * unit_roundoff(dtype), std::max(std::ilogb(value), least_exponent));
  return std::nearbyint(value / step) * step;
}

std::vector<std::uint32_t> words_of(CodeLayout layout, int bits, int outputs, int inputs,
                                    const CodeOf& code) {
  const int cols = words_per_row(layout, bits, outputs, inputs);
  if (layout == kAwq || layout == kMarlin) {
    std::vector<std::uint32_t> words(outputs / 8 * inputs);
    for (int i = 0; i < std::ssize(words); ++i) {
      for (int p = 7; p >= 0; --p) {
        words[i] = words[i] << 4 | nibble_of(layout, i / cols, i % cols, p, code);
      }
    }
    return words;
  }
  std::vector<std::uint32_t> words(outputs * ceil_div(inputs * bits, 32));
  for (int n = 0; n < outputs; ++n) {
    for (int k = 0; k < inputs; ++k) {
      std::uint32_t rest = code(n, k);
      for (int bit = k * bits; rest != 0; ++bit, rest >>= 1) {
        const int word = layout == kAlongRows ? n * cols + bit / 32 : bit / 32 * cols + n;
        words[word] |= (rest & 1) << bit % 32;
      }
    }
  }
  return words;
}

PackedWeights PackedTest::allocated(PackedWeights w, bool zeros) {
  w.codes = static_cast<std::uint32_t*>(poisoned(w.code_bytes() + kGuardBytes));
  w.scales = poisoned(w.scale_bytes() + kGuardBytes);
  w.zeros = zeros ? poisoned(w.scale_bytes() + kGuardBytes) : nullptr;
  return w;
}

// Rows are an element longer than they need be, so most of them are not on 16 bytes.
StoredCodes PackedTest::stored(const Format& format, int outputs, int inputs, const CodeOf& code) {
  if (format.layout == kBytes) {
    const bool fp8 = format.coding == kFp8;
    std::vector<std::uint8_t> bytes(outputs * (inputs + 1), 0xFF);
    for (int n = 0; n < outputs; ++n) {
      for (int k = 0; k < inputs; ++k) bytes[n * (inputs + 1) + k] = code(n, k) - (fp8 ? 0 : 128);
    }
    return {{upload(bytes), fp8 ? DType::kF8 : DType::kI8, outputs, inputs, inputs + 1}, kBytes, 8};
  }
  const std::vector<std::uint32_t> words =
      words_of(format.layout, format.bits, outputs, inputs, code);
  const int cols = words_per_row(format.layout, format.bits, outputs, inputs);
  int rows = format.layout == kAlongRows ? outputs : ceil_div(inputs * format.bits, 32);
  if (format.layout == kAwq || format.layout == kMarlin) {
    rows = format.layout == kAwq ? inputs : inputs / 16;
  }
  std::vector<std::uint32_t> spaced(rows * (cols + 1), ~0U);
  for (int r = 0; r < rows; ++r)
    std::copy_n(words.data() + r * cols, cols, &spaced[r * (cols + 1)]);
  return {{upload(spaced), DType::kI32, rows, cols, cols + 1}, format.layout, format.bits};
}

Layer PackedTest::stored_layer(const Format& format, DType dtype, Block block) {
  const int output_unit = format.layout == kMarlin ? 64 : format.layout == kAwq ? 8 : 1;
  const int all_outputs = round_up(block.first_output + block.outputs, output_unit);
  const int all_inputs =
      round_up(block.first_input + block.inputs, format.layout == kMarlin ? 16 : 1);
  std::vector<std::uint8_t> codes(all_outputs * all_inputs);
  for (std::uint8_t& code : codes) {
    code = random()() % (1 << format.bits);
    if (format.coding == kFp8 && (code & 0x7F) == 0x7F) --code;  // Not NaN.
  }
  const CodeOf code_of = [&](int n, int k) { return codes[n * all_inputs + k]; };

  std::vector<std::int32_t> order(block.inputs);
  std::iota(order.begin(), order.end(), 0);
  if (format.order) {
    order.resize(block.inputs + block.inputs / 8 + 3, -1);
    std::ranges::shuffle(order, random());
  }
  const auto depth = static_cast<int>(order.size());
  const int groups = format.group == 0 ? 1 : ceil_div(depth, format.group);
  const int scale_count = format.coding == kTable4 ? kTableEntries : groups;
  const int span = 1 << (format.zeros ? format.bits : bits_of(format.coding));
  const float unit = format.coding == kTable4 ? 1 : 1.F / span;
  std::vector<float> scales(block.outputs * scale_count);
  for (float& scale : scales) {
    scale = rounded(uniform(0.3F, 1) * (between(0, 7) == 0 ? -unit : unit), dtype);
  }
  std::vector<float> zeros(block.outputs * groups, bits_of(format.coding) == 4 ? 8 : 128);
  if (format.zeros) std::ranges::generate(zeros, [&] { return between(0, span - 1); });

  std::vector<double> weights(block.outputs * block.inputs);
  for (int n = 0; n < block.outputs; ++n) {
    for (int col = 0; col < depth; ++col) {
      if (order[col] < 0) continue;
      const int code = code_of(block.first_output + n, block.first_input + order[col]);
      const int group = n * groups + (format.group == 0 ? 0 : col / format.group);
      const double steps = format.coding == kFp8 ? fp8_value(code) : code - zeros[group];
      weights[n * block.inputs + order[col]] = format.coding == kTable4
                                                   ? scales[n * kTableEntries + code]
                                                   : rounded(steps * scales[group], dtype);
    }
  }

  PackedWeights to = allocated(
      {format.coding, dtype, block.outputs, block.inputs, depth, format.group}, format.zeros);
  if (format.order) to.order = upload(order);
  const auto any_dtype = [&] { return between(0, 1) == 0 ? dtype : DType::kF32; };
  Repack repack{.codes = stored(format, all_outputs, all_inputs, code_of),
                .first_output = block.first_output,
                .first_input = block.first_input,
                .scales = matrix_of(scales, any_dtype(), block.outputs, scale_count, 1),
                .to = to};
  if (format.zeros) repack.zeros = matrix_of(zeros, any_dtype(), block.outputs, groups, 3);
  return {repack, std::move(weights)};
}

Layer PackedTest::packed_layer(const Format& format, DType dtype, Block block) {
  Layer layer = stored_layer(format, dtype, block);
  stream().launch(layer.repack);
  return layer;
}

std::vector<double> PackedTest::dequantized(const PackedWeights& w) {
  const Matrix out = guarded_matrix(w.dtype, w.outputs, w.inputs, 8);
  stream().launch(Dequantize{w, out});
  EXPECT_TRUE(band_is_intact(out));
  return read(out);
}

}  // namespace weft::test
