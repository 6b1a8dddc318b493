// Repack and QuantizeGroups. Both fill a panel with a byte for each code, and then pack it.
#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/panel_order.h"
#include "weft/kernels/cpu/row_io.h"

namespace weft::cpu {
namespace {

static_assert(std::endian::native == std::endian::little);

// One panel of `to` in the making. It starts as padding: scales of 0 and codes that mean zero.
class Panel {
 public:
  Panel(const PackedWeights& to, int index)
      : to_(to.slice({index * kPanelRows, std::min((index + 1) * kPanelRows, to.outputs)})),
        depth_(to.padded_depth()),
        blank_(to.coding == Coding::kUint4 || to.coding == Coding::kUint8 ? to.default_zero() : 0),
        codes_(kPanelRows * depth_, blank_),
        scales_(to.panel_scales(), 0),
        zeros_(to.panel_scales(), blank_) {}

  int rows() const { return to_.outputs; }
  std::uint8_t* codes(int row) { return codes_.data() + row * depth_; }
  // Or an entry of the row's table.
  float& scale(int row, int index) {
    const bool table = to_.coding == Coding::kTable4;
    return scales_[table ? row * kTableEntries + index : to_.scale_index(row, index)];
  }
  float& zero(int row, int group) { return zeros_[to_.scale_index(row, group)]; }

  void store() const {
    const auto count = static_cast<int>(scales_.size());
    store_row(scales_.data(), Matrix::dense(to_.scales, to_.dtype, 1, count), 0);
    if (to_.zeros != nullptr) {
      store_row(zeros_.data(), Matrix::dense(to_.zeros, to_.dtype, 1, count), 0);
    }
    if (bits_of(to_.coding) == 4) return store_codes<Coding::kUint4>();
    store_codes<Coding::kUint8>();
  }

 private:
  template <Coding kCoding>
  void store_codes() const {
    constexpr int kDepth = tile_depth(kCoding);
    constexpr PackedWeights kShape{kCoding};
    // Two neighbouring fields hold one column of a pair of rows.
    using Column = std::conditional_t<bits_of(kCoding) == 4, std::uint8_t, std::uint16_t>;
    constexpr int kPerWord = kShape.codes_per_word() / 2;

    std::uint32_t* words = to_.codes;
    for (int first = 0; first < depth_; first += kDepth) {
      for (int pair = 0; pair < kRowPairs; ++pair, words += kPairWords) {
        const std::uint8_t* upper = &codes_[pair * depth_ + first];
        const std::uint8_t* lower = upper + kRowPairs * depth_;
        Column columns[kDepth];
        for (int c = 0; c < kDepth; ++c) columns[c] = upper[c] | lower[c] << bits_of(kCoding);
        Column placed[kDepth];
#pragma GCC unroll 64
        for (int i = 0; i < kDepth; ++i) {
          placed[i] = columns[kShape.place_of(i / kPerWord, i % kPerWord * 2).col];
        }
        std::memcpy(words, placed, sizeof(placed));
      }
    }
  }

  PackedWeights to_;
  int depth_;
  std::uint8_t blank_;
  std::vector<std::uint8_t> codes_;
  std::vector<float> scales_;
  std::vector<float> zeros_;
};

// Inputs that start on a word in every layout.
constexpr int kRunInputs = 32;

// Unpacks the run that starts at `input` for each of the outputs. With a constant layout and a view
// that starts at the run, StoredCodes::at() comes down to a shift and a mask.
template <CodeLayout kLayout, int kBits>
[[gnu::flatten]] void unpack_run(const Matrix& data, Range outputs, int input, std::uint8_t* to,
                                 int stride) {
  using enum CodeLayout;
  StoredCodes run{data, kLayout, kBits};
  const int word = input / kRunInputs * kBits;
  if constexpr (kLayout == kBytes || kLayout == kAlongRows) {
    run.data = data.slice_cols({kLayout == kBytes ? input : word, data.cols});
  } else {
    const int row = kLayout == kAlongColumns ? word : kLayout == kAwq ? input : input / 16;
    run.data = data.slice_rows({row, data.rows});
  }
  for (int n = outputs.begin; n < outputs.end; ++n, to += stride) {
    std::uint8_t codes[kRunInputs];
#pragma GCC unroll 32
    for (int k = 0; k < kRunInputs; ++k) codes[k] = run.at(n, k);
    std::memcpy(to, codes, sizeof(codes));
  }
}

using Unpacker = void (*)(const Matrix&, Range, int, std::uint8_t*, int);

template <CodeLayout kLayout>
Unpacker unpacker_for(int bits) {
  if (bits == 2) return unpack_run<kLayout, 2>;
  if (bits == 3) return unpack_run<kLayout, 3>;
  return bits == 4 ? unpack_run<kLayout, 4> : unpack_run<kLayout, 8>;
}

Unpacker unpacker_for(const StoredCodes& codes) {
  using enum CodeLayout;
  if (codes.layout == kAlongRows) return unpacker_for<kAlongRows>(codes.bits);
  if (codes.layout == kAlongColumns) return unpacker_for<kAlongColumns>(codes.bits);
  if (codes.layout == kAwq) return unpack_run<kAwq, 4>;
  return codes.layout == kMarlin ? unpack_run<kMarlin, 4> : unpack_run<kBytes, 8>;
}

// A byte for each code of a block, row by row. `inputs` starts on a run.
std::vector<std::uint8_t> unpack(const StoredCodes& codes, Range outputs, Range inputs) {
  std::vector<std::uint8_t> bytes(outputs.size() * inputs.size());
  const Unpacker unpacker = unpacker_for(codes);
  int k = 0;
  for (; k + kRunInputs <= inputs.size(); k += kRunInputs) {
    unpacker(codes.data, outputs, inputs.begin + k, &bytes[k], inputs.size());
  }
  for (; k < inputs.size(); ++k) {
    for (int n = 0; n < outputs.size(); ++n) {
      bytes[n * inputs.size() + k] = codes.at(outputs.begin + n, inputs.begin + k);
    }
  }
  return bytes;
}

void repack_panel(const Repack& op, int index) {
  const PackedWeights& to = op.to;
  Panel panel(to, index);
  const int first_row = index * kPanelRows;
  const int output = op.first_output + first_row;
  const int skipped = op.first_input % kRunInputs;
  const Range inputs{op.first_input - skipped, op.first_input + to.inputs};
  const auto unpacked = unpack(op.codes, {output, output + panel.rows()}, inputs);

  std::vector<float> values(op.scales.cols);
  for (int row = 0; row < panel.rows(); ++row) {
    load_row(op.scales, first_row + row, values.data());
    for (int i = 0; i < op.scales.cols; ++i) panel.scale(row, i) = values[i];
    if (to.zeros != nullptr) {
      load_row(op.zeros, first_row + row, values.data());
      for (int i = 0; i < op.zeros.cols; ++i) panel.zero(row, i) = values[i];
    }

    const std::uint8_t* from = unpacked.data() + row * inputs.size() + skipped;
    std::uint8_t* codes = panel.codes(row);
    const int copied = to.order == nullptr ? to.depth : 0;
    std::copy_n(from, copied, codes);
    for (int col = copied; col < to.padded_depth(); ++col) {
      const int input = to.input_of(col);
      codes[col] =
          input >= 0 ? from[input] : static_cast<std::uint8_t>(panel.zero(row, to.group_of(col)));
    }
  }
  panel.store();
}

// Every group is made of these. Loops of a fixed length are the ones that GCC vectorizes.
constexpr int kLeastGroup = 16;

// Magnitudes are ordered as their bits are, with NaN on top.
float peak_of(const float* values, int count) {
  std::int32_t peak = 0;
  for (int first = 0; first < count; first += kLeastGroup) {
    for (int i = 0; i < kLeastGroup; ++i) {
      peak = std::max(peak, std::bit_cast<std::int32_t>(values[first + i]) & 0x7FFFFFFF);
    }
  }
  return std::bit_cast<float>(peak);
}

void quantize_group(const float* values, int count, float scale, std::uint8_t* to) {
  // In a sum with it, the last bit is worth 1.
  constexpr float kRounder = 0x1.8p23F;
  for (int first = 0; first < count; first += kLeastGroup) {
    std::uint8_t codes[kLeastGroup];
    for (int i = 0; i < kLeastGroup; ++i) {
      const std::int32_t steps = std::bit_cast<std::int32_t>(values[first + i] / scale + kRounder) -
                                 std::bit_cast<std::int32_t>(kRounder);
      codes[i] = std::min(std::max(steps + 8, 0), 15);
    }
    std::memcpy(to + first, codes, sizeof(codes));
  }
}

void quantize_panel(const QuantizeGroups& op, int index) {
  const PackedWeights& to = op.to;
  Panel panel(to, index);
  std::vector<float> values(to.padded_depth(), 0);
  std::vector<float> scales(to.groups());
  std::vector<std::byte> narrow(scales.size() * size_of(to.dtype));
  const Matrix rounded = Matrix::dense(narrow.data(), to.dtype, 1, to.groups());
  for (int row = 0; row < panel.rows(); ++row) {
    load_row(op.w, index * kPanelRows + row, values.data());
    for (int g = 0; g < to.groups(); ++g)
      scales[g] = peak_of(&values[g * to.group], to.group) / 7.5F;
    store_row(scales.data(), rounded, 0);
    load_row(rounded, 0, scales.data());
    for (int g = 0; g < to.groups(); ++g) {
      if (scales[g] == 0) continue;
      panel.scale(row, g) = scales[g];
      quantize_group(&values[g * to.group], to.group, scales[g], panel.codes(row) + g * to.group);
    }
  }
  panel.store();
}

}  // namespace

void run(const Repack& op, ThreadPool& pool) {
  pool.for_each(op.to.panels(), [&](int panel) { repack_panel(op, panel); });
}

void run(const QuantizeGroups& op, ThreadPool& pool) {
  pool.for_each(op.to.panels(), [&](int panel) { quantize_panel(op, panel); });
}

}  // namespace weft::cpu
