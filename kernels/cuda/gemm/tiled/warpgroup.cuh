// One of the two warpgroups that multiply in the tiled kernel, and its part of a tile.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>

#include "weft/kernels/cuda/gemm/tiled/job.cuh"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda::tiled {

template <int kRows>
struct Warpgroup {
  const Job& job;
  SharedMemory<kRows> shared;
  int index;

  __device__ static int thread() { return threadIdx.x % kGroupThreads; }
  __device__ static int warp() { return thread() / kWarpSize; }

  // Waits for its threads, and tells whether any of them says so.
  __device__ bool meet(bool says = false) const {
    int any = 0;
    asm volatile(
        "{ .reg .pred p;"
        "  setp.ne.b32 p, %1, 0;"
        "  bar.red.or.pred p, %2, %3, p;"
        "  selp.b32 %0, 1, 0, p; }"
        : "=r"(any)
        : "r"(int{says}), "r"(1 + index), "n"(kGroupThreads)
        : "memory");
    return any != 0;
  }

  // After the next meet(), the copy engine has read all that was stored from the outboxes.
  __device__ static void drain_outboxes() {
    if (thread() == 0) cute::tma_store_wait<0>();
  }

  __device__ int first_weight_row(const Piece& piece) const {
    return piece.col_tile * kCols + index * kGroupCols;
  }

  // The rows of the operands, for their scales. Past the edges nothing is stored, and any serve.
  __device__ int weight_row(const Piece& piece, int which) const {
    const int first = first_weight_row(piece) + warp() * 16;
    const int cols = job.op.out.cols;
    if (job.gated) {
      return min(first / 2 + lane_index() / 4, cols - 1) + (2 * piece.expert + which) * cols;
    }
    return min(first + lane_index() / 4 + which * 8, cols - 1) + piece.expert * cols;
  }
  __device__ int x_row(const Piece& piece, int row) const {
    return min(piece.row_tile * kRows + row, job.op.out.rows - 1);
  }
};

}  // namespace weft::cuda::tiled
