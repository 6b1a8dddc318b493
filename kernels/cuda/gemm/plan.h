// Which kernel computes a Gemm, and how. These are pure functions of its arguments.
#pragma once

#include <cstdint>

#include "weft/kernels/core/gemm.h"

namespace weft::cuda {

enum class GemmKernel : std::uint8_t {
  kStreaming,      // Few rows, and whatever the chosen engine cannot do.
  kTiled,          // CUTLASS.
  kPanels,         // 8-bit operands that the others do not take; see panel/.
  kBlas,           // cuBLASLt.
  kBlasThenScale,  // cuBLASLt for the sums of 8-bit operands, then a pass for scales and bias.
};

GemmKernel pick_kernel(const Gemm& op, bool on_hopper = true);

// The part of a launcher's scratch that holds the sums of kBlasThenScale.
constexpr int kSumsBytes = 56 << 20;
// The most rows that it takes at a time: as many as fit, in whole tiles if one does.
int rows_per_pass(const Gemm& op);

// The part of the output that a block of the tiled kernel computes at a time.
struct Tile {
  int rows = 0;
  int cols = 0;
  int cluster_size = 1;  // Blocks on adjacent rows that share each load of weights.

  bool operator==(const Tile&) const = default;
};

// On an H100, from 64 to 4,096 rows of the Llama-3.1-8B shapes, no tile of 64 x 64, 128 x 256 or
// 256 x 128 beat the better of these two by more than a tenth. With the 70B's deeper rows, 128 x
// 256 is up to a sixth faster where it fills its waves.
constexpr Tile kSmallTile{.rows = 64, .cols = 128, .cluster_size = 1};
constexpr Tile kLargeTile{.rows = 128, .cols = 128, .cluster_size = 2};

struct Tiling {
  Tile tile;
  bool rows_first = false;  // Whether successive blocks go down the rows or along the columns.
  int swizzle = 1;          // The width of the band, in clusters, that they go along.
  int sm_count = 0;
  // The values of K that the tensor cores sum for FP8, with about 14 bits, before the sum is added
  // to one in float32. A multiple of 128.
  int fp8_run = 0;
};

// A cluster is never split, so 16-bit operands and zero points take two SMs under a budget of one.
Tiling pick_tiling(const Gemm& op, int device_sm_count);

}  // namespace weft::cuda
