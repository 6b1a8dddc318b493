// What the warps of a block hand each other in shared memory.
#pragma once

#include <cute/arch/cluster_sm90.hpp>

#include <cstddef>

#include "weft/kernels/cuda/attention/plan.h"
#include "weft/kernels/cuda/attention/tiles.cuh"
#include "weft/kernels/cuda/wgmma.cuh"

namespace weft::cuda::attention::hopper {

inline constexpr int kWarpQueries = 16;
inline constexpr int kAttendingWarps = kPrefillQueries / kWarpQueries;
inline constexpr int kAttendingThreads = kAttendingWarps * kWarpSize;

// Heads in 16 bits: the first line of every head, then the second, and so on. The last line may be
// in part unused.
using Lines = SharedHeads<kLineBytes / 2>;
inline constexpr int kQueryLineBytes = kPrefillQueries * kLineBytes;

template <typename F>
struct Tiling {
  static constexpr int kChunks = F::kHeadSize * 2 / kChunkBytes;  // Of a head.
  static constexpr int kLines = ceil_div(kChunks, Lines::kChunks);
  // Wide heads leave no registers for queries, and few for scores.
  static constexpr bool kHoldsQueries = !F::kWide;
  static constexpr int kPageKeys = F::kWide ? kKvBlockTokens / 2 : kKvBlockTokens;
  // A page for each loading warp. Steps start at multiples of this, wherever their queries do.
  static constexpr int kStepKeys = kGroupWarps * kPageKeys;
  static constexpr int kTileLineBytes = kStepKeys * kLineBytes;

  __device__ static bool has_chunk(int line, int chunk) {
    return line < kChunks / Lines::kChunks || chunk < kChunks % Lines::kChunks;
  }
};

// Barriers at which threads meet, beside that of __syncthreads().
enum Meeting { kLoaders = 1, kFirstTurn, kSecondTurn };

__device__ inline void meet(Meeting meeting, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(static_cast<int>(meeting)), "r"(threads) : "memory");
}

// Counts as having come, and does not wait.
__device__ inline void pass(Meeting meeting, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(static_cast<int>(meeting)), "r"(threads) : "memory");
}

// A tile of queries on its way through its keys, or through one span of them.
struct Job {
  // Where its sums go. For kPart, each query's `out` is its place among Spans::parts.
  enum Ending : int { kResult, kCarry, kPart };

  struct alignas(16) Query {
    Range keys;
    std::byte* out;  // Null past the segment's end.
  };

  Range steps;        // None tell the block to end.
  Range common_keys;  // That all queries see.
  float score_scale;
  float value_scale;
  Ending ending;
  int resumes;  // Whether the job before it left a carry.
  Query queries[kPrefillQueries];
  float slopes[kPrefillQueries];  // Only with ALiBi.
};

template <typename F>
struct Shared {
  using T = Tiling<F>;
  // With heads of 128 or 256, all that fit.
  static constexpr int kSlots = (F::kWide ? 4 : 5) - (F::kFp8 ? 1 : 0);
  // A job's result leaves after the next job has begun, when the one after that may be posted.
  static constexpr int kJobs = 3;

  // A ring, through which tiles pass in the order keys, values, keys, values.
  std::byte tiles[kSlots][T::kLines][T::kTileLineBytes];
  std::byte queries[T::kLines][kQueryLineBytes];
  std::byte results[kAttendingWarps][kWarpQueries * kLineBytes];
  // For each loading warp, a page of keys and one of values as an FP8 cache holds them.
  std::byte pages[kGroupWarps][2][F::kFp8 ? T::kPageKeys * F::kHeadSize : kChunkBytes];
  Job jobs[kJobs];
  int tickets[2];

  Barrier filled[kSlots];
  Barrier emptied[kSlots];
  Barrier posted;  // A job and its queries.
  Barrier taken;   // The queries may be overwritten.
  Barrier page_arrived[kGroupWarps][2];

  __device__ void init_barriers() {
    for (Barrier& barrier : filled) barrier.init(kGroupWarps);
    for (Barrier& barrier : emptied) barrier.init(kAttendingWarps);
    posted.init(kGroupThreads);
    taken.init(kAttendingWarps);
    for (auto& pair : page_arrived) {
      for (Barrier& barrier : pair) barrier.init(1);
    }
    cutlass::arch::fence_barrier_init();
  }
};

// One arrival for all lanes.
__device__ inline void arrive_as_warp(Barrier& barrier) {
  __syncwarp();
  if (cute::elect_one_sync()) barrier.arrive();
}

}  // namespace weft::cuda::attention::hopper
