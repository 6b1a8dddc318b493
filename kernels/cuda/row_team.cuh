// The threads of one cluster, which share a row, and reductions among them. Before Hopper a team is
// one block.
#pragma once

#include <cooperative_groups.h>
#include <cuda/ptx>

#include "weft/kernels/cuda/launch.cuh"
#include "weft/kernels/cuda/ptx.cuh"
#include "weft/kernels/cuda/row_layout.h"

namespace weft::cuda {

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over aligned runs of `lanes` lanes, a power of two. All lanes of a run get the same bits.
template <typename T, typename Combine>
__device__ T reduce_lanes(T value, Combine combine, int lanes = kWarpSize) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// 0 must be neutral for `combine`. Floats from 0 up order as their bits do.
template <typename T, typename Combine>
__device__ T reduce_warp(T value, Combine combine) {
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Combine, Max>) {
    return __int_as_float(__reduce_max_sync(kAllLanes, __float_as_int(value)));
  } else {
    return reduce_lanes(value, combine);
  }
}

inline Grid grid_of(const RowLayout& layout, int rows) {
  return {.blocks = rows * layout.blocks, .threads = layout.threads, .cluster_size = layout.blocks};
}

// Where a thread stands in a team that is known to be one block.
struct LoneBlock {
  __device__ static int row() { return blockIdx.x; }
  __device__ static int rows() { return gridDim.x; }
  __device__ static int blocks() { return 1; }
  __device__ static int block() { return 0; }
  __device__ static void sync() { __syncthreads(); }
  template <typename T>
  __device__ static T* in_block(T* own, int /*block*/) {
    return own;
  }

  __device__ static void prepare() {}
  // Lets all threads of the team read the `value` of each warp, in `by_warp`.
  template <typename T>
  __device__ static void share(T value, T* by_warp, unsigned /*round*/) {
    if (lane_index() == 0) by_warp[warp_index()] = value;
    __syncthreads();
  }
};

#if __CUDA_ARCH__ >= 900
struct Cluster {
  __device__ static int row() { return __clusterIdx().x; }
  __device__ static int rows() { return __clusterGridDimInClusters().x; }
  __device__ static int blocks() { return __clusterDim().x; }
  __device__ static int block() { return __clusterRelativeBlockIdx().x; }
  __device__ static void sync() { cooperative_groups::cluster_group::sync(); }
  // The counterpart of `own` in the shared memory of another block.
  template <typename T>
  __device__ static T* in_block(T* own, int block) {
    return cooperative_groups::cluster_group::map_shared_rank(own, block);
  }

  // A block's shared memory may be written only once the block is known to run.
  __device__ static void prepare() {
    if (blocks() == 1) return;
    if (threadIdx.x < 2) ::cuda::ptx::mbarrier_init(arrivals(threadIdx.x), 1);
    sync();
  }

  // Each block counts the bytes that reach it. The cluster's barrier would wait for a fence on
  // global memory, which takes microseconds while other kernels load weights.
  template <typename T>
  __device__ static void share(T value, T* by_warp, unsigned round) {
    namespace ptx = ::cuda::ptx;
    if (blocks() == 1) return LoneBlock::share(value, by_warp, round);
    const int warps = blockDim.x / kWarpSize;
    std::uint64_t* const arrived = arrivals(round);
    if (const int to = lane_index(); to < blocks()) {
      ptx::st_async(in_block(by_warp + block() * warps + warp_index(), to), value,
                    in_block(arrived, to));
    }
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, arrived,
                                     blocks() * warps * sizeof(T));
    }
    while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, arrived,
                                          round / 2 % 2)) {
    }
  }

 private:
  __device__ static std::uint64_t* arrivals(unsigned round) {
    __shared__ std::uint64_t barriers[2];
    return barriers + round % 2;
  }
};
#else
using Cluster = LoneBlock;
#endif

// All threads of the team must make the same calls. It lies along x, and a cluster may hold several
// along y only if each is a single block.
template <typename Blocks>
class Team : public Blocks {
 public:
  __device__ Team() { Blocks::prepare(); }

  __device__ static int threads() { return Blocks::blocks() * blockDim.x; }
  __device__ static int thread() { return Blocks::block() * blockDim.x + threadIdx.x; }

  // In an order that depends on the layout alone. 0 must be neutral for `combine`. No thread
  // returns before all have come.
  template <typename T, typename Combine>
  __device__ T reduce(T value, Combine combine) {
    // Two sets of slots take turns, which spares a barrier between reading and the next writing.
    __shared__ T slots[2][kMaxRowBlocks * kMaxBlockThreads / kWarpSize];
    T* const by_warp = slots[round_ % 2];
    Blocks::share(reduce_warp(value, combine), by_warp, round_++);

    const int warps = threads() / kWarpSize;
    T total = lane_index() < warps ? by_warp[lane_index()] : 0;
    if constexpr (!std::is_same_v<Blocks, LoneBlock>) {
#pragma unroll 1
      for (int i = lane_index() + kWarpSize; i < warps; i += kWarpSize) {
        total = combine(total, by_warp[i]);
      }
    }
    return reduce_warp(total, combine);
  }

 private:
  unsigned round_ = 0;
};

using RowTeam = Team<Cluster>;

}  // namespace weft::cuda
