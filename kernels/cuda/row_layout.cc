#include "weft/kernels/cuda/row_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace weft::cuda {
namespace {

int most_blocks(const DeviceLimits& limits) {
  return limits.is_hopper() ? kMaxRowBlocks : 1;
}

int blocks_for(int items, int items_per_block, int most) {
  const auto wanted = static_cast<unsigned>(ceil_div(items, items_per_block));
  return std::min(static_cast<int>(std::bit_ceil(wanted)), most);
}

int widest_row(int packets, const DeviceLimits& limits) {
  return most_blocks(limits) * kMaxBlockThreads * packets * kPacketSize;
}

// Blocks grow past `threads_per_block` only when the cluster can grow no more.
RowLayout spread(const Checker& checker, int width, int packets, int threads_per_block,
                 const DeviceLimits& limits) {
  if (const int widest = widest_row(packets, limits); width > widest) {
    checker.fail(fmt::format("this GPU takes rows of at most {} columns, not {}", widest, width));
  }
  const int threads = std::max(ceil_div(width, packets * kPacketSize), 1);
  const int blocks = blocks_for(threads, threads_per_block, most_blocks(limits));
  return {blocks, round_up(ceil_div(threads, blocks), kWarpSize), packets};
}

}  // namespace

RowLayout norm_layout(const Checker& checker, int width, const DeviceLimits& limits) {
  return spread(checker, width, kNormPackets, kMaxBlockThreads, limits);
}

RowLayout activate_layout(const Checker& checker, int rows, int width, const DeviceLimits& limits) {
  // Idle SMs share the work. On an H100, one row of 14,336 takes 2.3 us on 8 SMs and 3.5 us on one.
  if (rows <= limits.sm_count / kMaxRowBlocks &&
      width <= widest_row(kActivateFewRowsPackets, limits)) {
    return spread(checker, width, kActivateFewRowsPackets, 256, limits);
  }
  return spread(checker, width, kActivateManyRowsPackets, 512, limits);
}

int sample_blocks(int vocab) {
  return blocks_for(vocab, 8 * kSampleThreads, kMaxRowBlocks);
}

}  // namespace weft::cuda
