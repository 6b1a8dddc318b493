// The arguments of the panel kernel, and what part of them a block and a warp have. The grid is
// splits by tiles of rows by tiles of columns.
#pragma once

#include "weft/kernels/cuda/gemm/panel/plan.h"
#include "weft/kernels/cuda/gemm/panel/sums.cuh"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda::panel {

// nvcc cannot have a Tile among a kernel's template arguments, but its members.
template <int kRows, int kWarpPanels, int kWarpsDeep, bool kWgmma>
struct TileType {
  static constexpr Tile kTile{kRows, kWarpPanels, kWarpsDeep, kWgmma};
};

// Calls body(TileType<...>{}) for the one of kTiles that is `tile`.
template <const auto& kTiles, std::size_t kIndex = 0, typename Body>
void with_tile(const Tile& tile, Body body) {
  constexpr Tile kTile = kTiles[kIndex];
  if (tile == kTile)
    return body(TileType<kTile.rows, kTile.warp_panels, kTile.warps_deep, kTile.wgmma>{});
  if constexpr (kIndex + 1 < kTiles.size()) {
    with_tile<kTiles, kIndex + 1>(tile, body);
  } else {
    Checker("gemm").fail("the plan has a tile that was not compiled");
  }
}

struct Output {
  Matrix out;
  Matrix bias{};
  float factor = 1;  // Of float sums.
  // Of int8 sums, unless they are stored raw.
  const float* x_scales = nullptr;
  const float* w_scales = nullptr;
  const std::int32_t* x_zeros = nullptr;
  const std::int32_t* w_sums = nullptr;
  // Where the blocks of a tile meet if they are not a cluster.
  void* scratch = nullptr;
  int* counters = nullptr;
};

template <typename Weights>
struct Job {
  Grid grid(const Launcher& launcher) const {
    return {.blocks = dim3(plan.splits, problem.row_tiles(plan.tile),
                           ceil_div(problem.cols, plan.tile.cols())),
            .threads = kThreads,
            .shared_bytes = plan.shared_bytes(problem),
            .most_shared_bytes = launcher.limits().shared_bytes_per_block,
            .cluster_size = plan.clustered ? plan.splits : 1};
  }

  Rows x;
  Weights w;
  Output output;
  Problem problem;
  Plan plan;
  const ExpertBlock* blocks = nullptr;  // Of a grouped product.
  Stage stage{problem, plan.tile};
};

inline Output output_of(const auto& op, const Plan& plan, const Launcher& launcher) {
  const bool through_scratch = plan.splits > 1 && !plan.clustered;
  return {.out = op.out,
          .bias = op.bias,
          .scratch = through_scratch ? launcher.scratch().data() : nullptr,
          .counters = launcher.counters().data()};
}

inline Job<PackedWeights> job_of(const PackedGemm& op, const Plan& plan, const Launcher& launcher) {
  return {{op.x}, op.w, output_of(op, plan, launcher), problem_of(op), plan, op.by_expert.blocks};
}

inline Job<Rows> job_of(const Gemm& op, const Plan& plan, const Launcher& launcher) {
  Output output = output_of(op, plan, launcher);
  if (op.x.values.dtype == DType::kI8 && op.out.dtype != DType::kI32) {
    output.x_scales = op.x.scales;
    output.w_scales = op.w.scales;
    output.x_zeros = op.x.zeros;
    output.w_sums = op.w_sums;
  }
  return {op.x, op.w, output, problem_of(op), plan, op.by_expert.blocks};
}

template <Tile kTile>
struct Share {
  // In a grouped product it waits for the kernel before, which says whose rows these are.
  template <typename Weights>
  __device__ explicit Share(const Job<Weights>& job)
      : first_row(blockIdx.y * kTile.rows), rows(min(kTile.rows, job.problem.rows - first_row)) {
    const int block_rows = job.problem.block_rows;
    if (block_rows == 0) return;
    await_previous_kernel();
    first_row = blockIdx.y * job.problem.rows_per_tile(kTile);
    const ExpertBlock block = job.blocks[first_row / block_rows];
    rows = min(kTile.rows, block.rows - first_row % block_rows);
    skipped_weight_rows = block.expert * job.problem.cols;
  }

  __device__ static int first_col() { return blockIdx.z * kTile.cols(); }
  __device__ int first_weight_row() const { return skipped_weight_rows + first_col(); }
  __device__ int first_panel() const { return first_weight_row() / kPanelRows; }
  __device__ static Range steps(const Problem& problem) {
    const int all = ceil_div(problem.units, kTile.warps_deep);
    return {static_cast<int>(all * blockIdx.x / gridDim.x),
            static_cast<int>(all * (blockIdx.x + 1) / gridDim.x)};
  }

  int first_row;
  int rows;                     // Not positive if the block has nothing to do.
  int skipped_weight_rows = 0;  // Those of the experts before.
  int warp = uniform(warp_index());
  int deep = kTile.warps_deep > 1 ? warp / kTile.warps_across() : 0;  // Its unit of a step.
  int panel = warp % kTile.warps_across() * kTile.warp_panels;        // Its first of the block's.
};

}  // namespace weft::cuda::panel
