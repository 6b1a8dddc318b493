#include "weft/kernels/cuda/row_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace weft::cuda {
namespace {

int blocks_for(int items, int items_per_block) {
  const auto wanted = static_cast<unsigned>(ceil_div(items, items_per_block));
  return std::min(static_cast<int>(std::bit_ceil(wanted)), kMaxRowBlocks);
}

constexpr int widest_row(int packets) {
  return kMaxRowBlocks * kMaxBlockThreads * packets * kPacketSize;
}

// Blocks grow past `threads_per_block` only when the cluster can grow no more.
RowLayout spread(const Checker& checker, int width, int packets, int threads_per_block) {
  if (width > widest_row(packets)) {
    checker.fail(
        fmt::format("CUDA takes rows of at most {} columns, not {}", widest_row(packets), width));
  }
  const int threads = std::max(ceil_div(width, packets * kPacketSize), 1);
  const int blocks = blocks_for(threads, threads_per_block);
  return {blocks, round_up(ceil_div(threads, blocks), kWarpSize), packets};
}

}  // namespace

RowLayout norm_layout(const Checker& checker, int width) {
  return spread(checker, width, kNormPackets, kMaxBlockThreads);
}

RowLayout activate_layout(const Checker& checker, int rows, int width, int sm_count) {
  // Idle SMs share the work. On an H100, one row of 14,336 takes 2.3 us on 8 SMs and 3.5 us on one.
  if (rows <= sm_count / kMaxRowBlocks && width <= widest_row(kActivateFewRowsPackets)) {
    return spread(checker, width, kActivateFewRowsPackets, 256);
  }
  return spread(checker, width, kActivateManyRowsPackets, 512);
}

int sample_blocks(int vocab) {
  return blocks_for(vocab, 8 * kSampleThreads);
}

}  // namespace weft::cuda
