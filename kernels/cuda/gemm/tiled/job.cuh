// The arguments of the tiled kernel, and how a block finds its work and its shared memory.
#pragma once

#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/gemm.h"
#include "weft/kernels/cuda/gemm/tiled/tile.h"
#include "weft/kernels/cuda/tensor_map.h"
#include "weft/kernels/cuda/wgmma.cuh"

namespace weft::cuda::tiled {

struct Job {
  CUtensorMap x;
  CUtensorMap w;
  CUtensorMap out;
  Gemm op;
  Plan plan;
  // If so, `out` has half the columns of w, and a warp's 16 weight rows are 8 of the gate and 8 of
  // the other half.
  bool gated = false;
  SigmoidGate gate{};
  // Where the splits of a tile meet.
  void* scratch = nullptr;
  int* counters = nullptr;

  __device__ int rank() const { return blockIdx.x % plan.cluster_size(); }
  __device__ int first_piece() const { return blockIdx.x / plan.cluster_size(); }

  // Calls body(piece) on each of the block's pieces. In a grouped product a tile of rows is a block
  // of one expert, and the pieces end with the blocks that are in use.
  template <typename Body>
  __device__ void for_each_piece(Body body) const {
    for (int i = first_piece(); i < plan.pieces(); i += plan.clusters) {
      Piece piece = plan.piece(i, rank());
      if (op.by_expert.present()) {
        const ExpertBlock block = op.by_expert.blocks[piece.row_tile];
        if (block.rows == 0) return;
        piece.expert = block.expert;
      }
      body(piece);
    }
  }
};

template <int kRows>
class SharedMemory {
 public:
  __device__ SharedMemory(std::byte* memory, int stages)
      : memory_(memory), outboxes_(memory + stages * kTile.stage_bytes()) {}

  __device__ std::byte* w(int stage, int group) const {
    return memory_ + stage * kTile.stage_bytes() + group * kGroupCols * kLineBytes;
  }
  __device__ std::byte* x(int stage) const { return w(stage, kGroups); }
  __device__ std::byte* outbox(int group, int which) const {
    return outboxes_ + (2 * group + which) * kTile.outbox_bytes();
  }
  __device__ float* scales(int group) const {
    return reinterpret_cast<float*>(outbox(kGroups, 0)) + group * kRows;
  }
  __device__ Barrier& filled(int stage) const {
    return reinterpret_cast<Barrier*>(scales(kGroups))[stage];
  }
  __device__ Barrier& emptied(int stage) const { return filled(kMaxStages + stage); }

 private:
  static constexpr Tile kTile{kRows};

  std::byte* memory_;
  std::byte* outboxes_;
};

}  // namespace weft::cuda::tiled
