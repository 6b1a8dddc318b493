// The shape of the tiled kernel's work, shared by the host, which plans it, and the device.
//
// Weights are the 64-row operand of wgmma and x is the other, whose size is free. So a tile has 128
// columns, half for each of two warpgroups, and any multiple of 16 rows.
#pragma once

#include <algorithm>
#include <cstdint>

#include "weft/kernels/core/matrix.h"
#include "weft/kernels/cuda/lines.h"
#include "weft/kernels/cuda/warp.h"

namespace weft::cuda::tiled {

inline constexpr int kGroups = 2;  // Warpgroups that multiply.
inline constexpr int kGroupCols = 64;
inline constexpr int kCols = kGroups * kGroupCols;
inline constexpr int kRowUnit = 16;
inline constexpr int kMaxStages = 12;
inline constexpr int kMaxSplits = 4;
// The part of a launcher's scratch in which splits meet.
inline constexpr int kSplitSumsBytes = 48 << 20;

// As far as the registers go. FP8 holds each sum twice.
constexpr int most_rows(DType operands, bool line_scales = false) {
  if (line_scales) return 192;
  return operands == DType::kF8 ? 208 : 256;
}

struct Tile {
  int rows = 0;

  // A large tile takes a whole warpgroup for loading, and hands that one's registers to the others.
  // A small one leaves registers for the row kernels before and after it.
  constexpr bool is_large() const { return rows > 64; }
  constexpr int threads() const {
    return kGroups * kGroupThreads + (is_large() ? kGroupThreads : kWarpSize);
  }

  // Shared memory holds the ring, the outboxes, the rows' scales and the barriers, in this order.
  // A stage of the ring has one line of each row of w, and then of x.
  constexpr int stage_bytes() const { return (kCols + rows) * kLineBytes; }
  // A warpgroup's results leave through its two outboxes in turn, so many rows at a time.
  constexpr int outbox_rows() const { return std::min(rows, 64); }
  constexpr int outbox_bytes() const { return outbox_rows() * kLineBytes; }
  constexpr int bytes_after_ring() const {
    return kGroups * (2 * outbox_bytes() + rows * 4) + 2 * kMaxStages * 8;
  }
};

// What the two blocks of a cluster load once for both.
enum class Sharing : std::uint8_t { kNone, kRows, kWeights };

// What a block multiplies at a time.
struct Piece {
  int row_tile = 0;
  int col_tile = 0;
  int tile = 0;  // Numbers all of them.
  int split = 0;
  Range steps;  // Lines of K.
  int expert = 0;
};

struct Plan {
  Tile tile;
  Sharing sharing = Sharing::kNone;
  int splits = 1;  // Pieces that share the K of a tile.
  int stages = 0;
  int clusters = 0;  // They stay, and take the pieces in turn.
  // The product in clusters' tiles, and in lines of K.
  int height = 0;
  int width = 0;
  int depth = 0;
  // Tiles go down a band of this height before they move right, so that its rows stay in L2.
  int band = 0;
  bool reads_weights_once = false;  // Then L2 need not keep them.

  constexpr int cluster_size() const { return sharing == Sharing::kNone ? 1 : 2; }
  constexpr int pieces() const { return height * width * splits; }
  constexpr int shared_bytes() const {
    return stages * tile.stage_bytes() + tile.bytes_after_ring();
  }

  // `rank` is the block's within its cluster.
  constexpr Piece piece(int index, int rank) const {
    const int split = index % splits;
    const int place = index / splits;
    const int top = place / (band * width) * band;
    const int tall = std::min(band, height - top);
    const int row = top + (place - top * width) % tall;
    const int col = (place - top * width) / tall;
    return {.row_tile = sharing == Sharing::kWeights ? 2 * row + rank : row,
            .col_tile = sharing == Sharing::kRows ? 2 * col + rank : col,
            .tile = place * cluster_size() + rank,
            .split = split,
            .steps = {depth * split / splits, depth * (split + 1) / splits}};
  }
};

}  // namespace weft::cuda::tiled
