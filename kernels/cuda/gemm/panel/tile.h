// The shape of the panel kernel's work, shared by the host, which plans it, and the device.
//
// A warp holds panels of 16 weight rows in its registers, where it can decode them, and multiplies
// them by rows of x in shared memory. Each step of a block takes one unit of K for each warp.
#pragma once

#include <algorithm>

#include "weft/kernels/core/packed_weights.h"
#include "weft/kernels/cuda/lines.h"
#include "weft/kernels/cuda/warp.h"

namespace weft::cuda::panel {

inline constexpr int kUnit = kPanelDepthUnit;
inline constexpr int kMaxStages = 12;
inline constexpr int kWarps = 8;  // That multiply.
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kMaxSplits = 8;  // The largest cluster that every Hopper GPU can run.

struct Tile {
  int rows = 0;
  int warp_panels = 0;
  int warps_deep = 0;  // So many split K. The others share x, in multiples of 4 for wgmma.
  bool wgmma = false;

  constexpr int warps_across() const { return kWarps / warps_deep; }
  constexpr int panels() const { return warps_across() * warp_panels; }
  constexpr int cols() const { return panels() * kPanelRows; }
  // As far as the registers go.
  constexpr int blocks_per_sm() const { return rows * warp_panels <= 64 ? 2 : 1; }

  // The sums leave through shared memory, so many rows at a time. The padding spreads the lanes'
  // rows over the banks.
  constexpr int pass_rows() const { return wgmma ? rows : std::min(rows, 64); }
  constexpr int sum_pitch() const { return cols() + 4; }
  constexpr int sum_bytes() const { return warps_deep * pass_rows() * sum_pitch() * 4; }

  bool operator==(const Tile&) const = default;
};

// Sizes in bytes are of one panel's unit.
struct Problem {
  int rows = 0;
  int cols = 0;
  int units = 0;
  int x_lines = 0;  // Of a row's unit.
  int weight_bytes = 0;
  int scale_bytes = 0;
  bool same_scales = false;  // In every unit.
  bool has_zeros = false;    // As large as the scales.
  bool has_x_scales = false;
  int block_rows = 0;  // Of a grouped product. No tile spans two blocks.

  constexpr int rows_per_tile(const Tile& tile) const {
    return block_rows > 0 ? std::min(block_rows, tile.rows) : tile.rows;
  }
  constexpr int row_tiles(const Tile& tile) const { return ceil_div(rows, rows_per_tile(tile)); }
};

// A step's part of shared memory, which begins with the weights.
struct Stage {
  constexpr Stage(const Problem& problem, const Tile& tile)
      : line_rows(tile.wgmma ? tile.rows : std::min(tile.rows, problem.rows)),
        scale_units(problem.same_scales ? 1 : tile.warps_deep),
        x(tile.panels() * tile.warps_deep * problem.weight_bytes),
        scales(x + tile.warps_deep * problem.x_lines * line_rows * kLineBytes),
        zeros(scales + round_up(tile.panels() * scale_units * problem.scale_bytes, kLineBytes)),
        x_scales(zeros + (problem.has_zeros ? zeros - scales : 0)),
        // For rows that do not exist, a product reads whatever follows, and nobody reads its sums.
        bytes(round_up(
            std::max(x_scales + (problem.has_x_scales ? tile.warps_deep * tile.rows * 4 : 0),
                     scales + (tile.rows - line_rows) * kLineBytes),
            kSwizzleBytes)) {}

  int line_rows;
  int scale_units;
  int x;
  int scales;
  int zeros;
  int x_scales;
  int bytes;
};

struct Plan {
  static constexpr int kBarrierBytes = (2 * kMaxStages + 1) * 8;  // And a flag.

  bool hopper = false;  // Which of the two kernels.
  Tile tile;
  int splits = 1;          // Blocks that share the K of one tile.
  bool clustered = false;  // Whether they add up their sums as a cluster, or through the scratch.
  int stages = 0;

  // The ring, whose place the sums take at the end, and then the barriers.
  constexpr int shared_bytes(const Problem& problem) const {
    return std::max(stages * Stage(problem, tile).bytes, tile.sum_bytes()) + kBarrierBytes;
  }
};

}  // namespace weft::cuda::panel
