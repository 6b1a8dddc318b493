// How the row-wise kernels spread one row over threads.
#pragma once

#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/launcher.h"
#include "weft/kernels/cuda/warp.h"

namespace weft::cuda {

inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxRowBlocks = 8;  // The largest cluster that every Hopper GPU can run.
inline constexpr int kPacketSize = 8;    // 16-bit elements in one 16-byte access.

// Packets per thread that the kernels are compiled for. On an H100, 4,096 rows of a norm of width
// 4,096 take 43 us with 2 and 52 us with 1; of a gated SiLU of width 14,336, 98 us with 4 and
// 129 us with 2.
inline constexpr int kNormPackets = 2;
inline constexpr int kActivateFewRowsPackets = 1;
inline constexpr int kActivateManyRowsPackets = 4;

// A cluster of blocks that holds one row. Before Hopper it is a single block.
struct RowLayout {
  int blocks = 1;
  int threads = kWarpSize;  // Per block.
  int packets = 1;          // Per thread.
};

// The layouts of norms and samples fix the order of sums, so they ignore the number of rows. These
// two refuse, through the checker, a row that no cluster holds in its registers.
RowLayout norm_layout(const Checker& checker, int width, const DeviceLimits& limits);
RowLayout activate_layout(const Checker& checker, int rows, int width, const DeviceLimits& limits);

inline constexpr int kSampleThreads = 512;

// Blocks of a cluster that share the logits of one row.
int sample_blocks(int vocab);

}  // namespace weft::cuda
