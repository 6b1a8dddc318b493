// The threads of one cluster, which share a row, and reductions among them. Before Hopper a team is
// one block.
#pragma once

#include <cooperative_groups.h>

#include "weft/kernels/cuda/launch.cuh"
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

inline Grid grid_of(const RowLayout& layout, int rows) {
  return {.blocks = rows * layout.blocks, .threads = layout.threads, .cluster_size = layout.blocks};
}

// All threads of the team must make the same calls. It lies along x, and a cluster may hold several
// along y only if each is a single block.
class RowTeam {
 public:
  // A block's shared memory may be written only once the block is known to run.
  __device__ RowTeam() {
    if (blocks() > 1) sync();
  }

#if __CUDA_ARCH__ >= 900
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
#else
  __device__ static int row() { return blockIdx.x; }
  __device__ static int rows() { return gridDim.x; }
  __device__ static int blocks() { return 1; }
  __device__ static int block() { return 0; }
  __device__ static void sync() { __syncthreads(); }
  template <typename T>
  __device__ static T* in_block(T* own, int /*block*/) {
    return own;
  }
#endif
  __device__ static int threads() { return blocks() * blockDim.x; }
  __device__ static int thread() { return block() * blockDim.x + threadIdx.x; }

  // In an order that depends on the layout alone. 0 must be neutral for `combine`.
  template <typename T, typename Combine>
  __device__ T reduce(T value, Combine combine) {
    // Two sets of slots take turns, which spares a barrier between reading and the next writing.
    __shared__ T slots[2][kMaxRowBlocks * kMaxBlockThreads / kWarpSize];
    T* const by_warp = slots[turn_ ^= 1];
    const int lane = threadIdx.x % kWarpSize;

    value = reduce_lanes(value, combine);
    T* const own = by_warp + thread() / kWarpSize;
    if (blocks() == 1) {
      if (lane == 0) *own = value;
      __syncthreads();
    } else {
      if (lane < blocks()) *in_block(own, lane) = value;
      sync();
    }

    T total = 0;
#pragma unroll 1
    for (int i = lane; i < threads() / kWarpSize; i += kWarpSize)
      total = combine(total, by_warp[i]);
    return reduce_lanes(total, combine);
  }

 private:
  int turn_ = 0;
};

}  // namespace weft::cuda
