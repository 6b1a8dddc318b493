// The order in which the CPU meets the columns of packed weights. In a tile, each run of
// kPairWords words holds a pair of rows, r and r + 8, in alternate fields. A row is read one field
// of all those words at a time, so that a shift and a mask make a vector of it.
#pragma once

#include <array>
#include <cstdint>

#include "weft/kernels/core/packed_weights.h"

namespace weft::cpu {

inline constexpr int kRowPairs = kPanelRows / 2;
inline constexpr int kPairWords = kTileWords / kRowPairs;

constexpr int tile_depth(Coding coding) {
  return kTileWords * (32 / bits_of(coding)) / kPanelRows;
}

// Calls visit(position, input) for every position in a decoded row. Padding has a negative input.
template <typename Visit>
void for_each_position(const PackedWeights& w, const Visit& visit) {
  static constexpr auto kColumnsOf = [](Coding coding) {
    std::array<std::uint8_t, kPanelDepthUnit> columns{};
    const int depth = tile_depth(coding);
    for (int i = 0; i < kPanelDepthUnit; ++i) {
      const int word = i / depth * kTileWords + i % kPairWords;
      columns[i] = PackedWeights{coding}.place_of(word, i % depth / kPairWords * 2).col;
    }
    return columns;
  };
  static constexpr auto kNibbleColumns = kColumnsOf(Coding::kUint4);
  static constexpr auto kByteColumns = kColumnsOf(Coding::kUint8);
  const auto& columns = bits_of(w.coding) == 4 ? kNibbleColumns : kByteColumns;
  for (int first = 0; first < w.depth; first += kPanelDepthUnit) {
    for (int i = 0; i < kPanelDepthUnit; ++i) visit(first + i, w.input_of(first + columns[i]));
  }
}

}  // namespace weft::cpu
