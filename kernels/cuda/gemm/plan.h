// Which kernel computes a Gemm, and how. These are pure functions of its arguments.
#pragma once

#include <cstdint>

#include "weft/kernels/core/gemm.h"

namespace weft::cuda {

enum class GemmKernel : std::uint8_t {
  kStreaming,  // Few rows, and whatever the other two cannot do.
  kTiled,      // Many int8 rows: CUTLASS.
  kBlas,       // Many 16-bit rows: cuBLASLt.
};

GemmKernel pick_kernel(const Gemm& op);

// The part of the output that one warpgroup of the tiled kernel computes at a time.
struct Tile {
  int rows = 0;
  int cols = 0;
  int cluster_size = 1;  // Blocks on adjacent rows that share each load of weights.

  bool operator==(const Tile&) const = default;
};

// On an H100, from 64 to 4,096 rows of the Llama-3.1-8B shapes, no tile of 64 x 64, 128 x 256 or
// 256 x 128 beat the better of these two by more than a tenth.
constexpr Tile kSmallTile{.rows = 64, .cols = 128, .cluster_size = 1};
constexpr Tile kLargeTile{.rows = 128, .cols = 128, .cluster_size = 2};

struct Tiling {
  Tile tile;
  bool rows_first = false;  // Whether successive blocks go down the rows or along the columns.
  int swizzle = 1;          // The width of the band, in clusters, that they go along.
  int sm_count = 0;
};

Tiling pick_tiling(const Gemm& op, int device_sm_count);

}  // namespace weft::cuda
