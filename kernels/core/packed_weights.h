// The one form in memory of all weights that are quantized while their inputs are not.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/kernels/core/matrix.h"

namespace weft {

enum class Coding : std::uint8_t {
  kUint4,   // (code - zero) * scale. Codes of 2 and 3 bits are kept as 4.
  kUint8,   // Likewise.
  kFp8,     // The value of the code's bits, times the scale.
  kTable4,  // An entry of the output's table of 16.
};

constexpr int bits_of(Coding coding) {
  return coding == Coding::kUint4 || coding == Coding::kTable4 ? 4 : 8;
}

inline constexpr int kPanelRows = 16;
inline constexpr int kPanelDepthUnit = 128;
inline constexpr int kTileWords = 128;
inline constexpr int kTableEntries = 16;

// A matrix [outputs, depth], in panels of kPanelRows outputs. A weight is its formula's exact
// value, rounded once to `dtype`. Repack and QuantizeGroups write the arrays, padding included.
//
// A panel's codes are a run of tiles of kTileWords words. A tile is in the order in which a warp
// hands a matrix to the tensor cores: each lane loads four words, and one mask and shift yields a
// register. The CPU likes it as well, since 16 adjacent words hold two rows.
struct PackedWeights {
  Coding coding = Coding::kUint4;
  DType dtype = DType::kBF16;  // Of scales, zeros and tables, and of the rows that they multiply.
  int outputs = 0;
  int inputs = 0;  // Columns of those rows.
  int depth = 0;   // `inputs`, unless there is an order.
  int group = 0;   // Columns that share a scale and a zero: 16, 32, 64 or 128, or 0 for all.

  // Each on 16 bytes.
  std::uint32_t* codes = nullptr;
  void* scales = nullptr;  // See scale_index(). For kTable4, [outputs][kTableEntries].
  void* zeros = nullptr;   // Optional, laid out as the scales. Absent, they are 8 or 128.
  // Optional [depth]: the input that each column multiplies, or -1 for a column of padding. Every
  // input appears once. It brings together the members of groups that were formed in another order.
  const std::int32_t* order = nullptr;

  struct Place {
    int row = 0;  // In the panel.
    int col = 0;
  };

  constexpr int panels() const { return ceil_div(outputs, kPanelRows); }
  constexpr int padded_depth() const { return round_up(depth, kPanelDepthUnit); }
  constexpr int groups() const { return group == 0 ? 1 : padded_depth() / group; }
  constexpr int group_of(int col) const { return group == 0 ? 0 : col / group; }
  constexpr int default_zero() const { return 1 << (bits_of(coding) - 1); }
  // Negative for padding.
  constexpr int input_of(int col) const {
    if (col >= depth) return -1;
    return order != nullptr ? order[col] : col;
  }

  constexpr int codes_per_word() const { return 32 / bits_of(coding); }
  constexpr std::int64_t panel_words() const {
    return padded_depth() * kPanelRows / codes_per_word();
  }
  constexpr std::int64_t panel_scales() const {
    return (coding == Coding::kTable4 ? kTableEntries : groups()) * kPanelRows;
  }
  constexpr std::size_t code_bytes() const { return panels() * panel_words() * 4; }
  // Of the zeros too.
  constexpr std::size_t scale_bytes() const { return panels() * panel_scales() * size_of(dtype); }

  // Which weight a field of one of a panel's words is, counting fields from the lowest bits.
  constexpr Place place_of(int word, int field) const {
    const int pairs = codes_per_word() / 2;
    const int lane = word % kTileWords / 4;
    const int pair = (word / kTileWords * 4 + word % 4) * pairs + field % pairs;
    return {lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2 + field / pairs};
  }
  // The rows r and r + 8 of a panel are neighbours.
  constexpr std::int64_t scale_index(int output, int group_index) const {
    return output / kPanelRows * panel_scales() + group_index * kPanelRows + output % 8 * 2 +
           output % kPanelRows / 8;
  }

  // The range starts on a panel.
  PackedWeights slice(Range range) const {
    const std::int64_t panel = range.begin / kPanelRows;
    const auto shifted = [&](void* array) -> void* {
      if (array == nullptr) return nullptr;
      return static_cast<std::byte*>(array) + panel * panel_scales() * size_of(dtype);
    };
    PackedWeights part = *this;
    part.outputs = range.size();
    part.codes += panel * panel_words();
    part.scales = shifted(scales);
    part.zeros = shifted(zeros);
    return part;
  }
};

}  // namespace weft
