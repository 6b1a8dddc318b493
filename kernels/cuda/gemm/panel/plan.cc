#include "weft/kernels/cuda/gemm/panel/plan.h"

#include <span>

namespace weft::cuda::panel {
namespace {

// A cluster stays within one group of SMs. On an H100, clusters of more than two blocks that fill
// more of the GPU than this crowd some SMs or wait, and the slower way through the scratch wins.
constexpr double kMostClusterFill = 0.8;
// With less work in a block, meeting the others takes longer than sharing K saves.
constexpr int kLeastSplitSteps = 4;
constexpr int kLeastSplitUnits = 8;
// What an SM keeps for itself for each block.
constexpr int kReservedSharedBytes = 1024;

int tiles_of(const Problem& problem, const Tile& tile) {
  return problem.row_tiles(tile) * ceil_div(problem.cols, tile.cols());
}

Tile pick_tile(std::span<const Tile> tiles, const Problem& problem, const DeviceLimits& limits) {
  if (limits.batch_invariant) {
    // No warps may share K. Such tiles come last.
    tiles = {std::ranges::find(tiles, 1, &Tile::warps_deep), tiles.end()};
  }
  const int rows = problem.block_rows > 0 ? problem.block_rows : problem.rows;
  Tile best = tiles.front();
  for (const Tile& tile : tiles) {
    const bool better =
        tile.rows > best.rows ? best.rows < rows : 2 * tiles_of(problem, tile) > limits.sm_count;
    if (better) best = tile;
  }
  return best;
}

// The time is that of the SMs with the most blocks.
double fill_of(int blocks, int sm_count) {
  return static_cast<double>(blocks) / round_up(blocks, sm_count);
}

int pick_splits(const Problem& problem, const Tile& tile, int blocks_per_sm, int sm_count) {
  const int tiles = tiles_of(problem, tile);
  const int most = std::min({kMaxSplits, problem.units / kLeastSplitUnits,
                             ceil_div(problem.units, tile.warps_deep) / kLeastSplitSteps,
                             blocks_per_sm * sm_count / tiles,
                             kSplitSumsBytes / (tile.rows * tile.cols() * 4) / tiles});
  int best = 1;
  for (int splits = 2; splits <= most; ++splits) {
    if (fill_of(splits * tiles, sm_count) >= fill_of(best * tiles, sm_count)) best = splits;
  }
  return best;
}

Plan plan_among(std::span<const Tile> tiles, bool hopper, const Problem& problem,
                const DeviceLimits& limits) {
  Plan plan{.hopper = hopper, .tile = pick_tile(tiles, problem, limits)};
  const auto stages_with = [&](int blocks) {
    const int room =
        (limits.shared_bytes_per_block + kReservedSharedBytes) / blocks - kReservedSharedBytes;
    return (room - Plan::kBarrierBytes) / Stage(problem, plan.tile).bytes;
  };
  const int blocks = stages_with(plan.tile.blocks_per_sm()) >= 2 ? plan.tile.blocks_per_sm() : 1;
  if (!limits.batch_invariant)
    plan.splits = pick_splits(problem, plan.tile, blocks, limits.sm_count);
  // A ring that is no longer than a block's steps leaves room for the kernels around it.
  const int steps = ceil_div(problem.units, plan.tile.warps_deep * plan.splits);
  plan.stages =
      std::min(stages_with(blocks), hopper ? std::clamp(steps, 2, kMaxStages) : kMaxAmpereStages);
  const double fill = fill_of(plan.splits * tiles_of(problem, plan.tile), limits.sm_count);
  plan.clustered = hopper && (plan.splits <= 2 || fill < kMostClusterFill);
  return plan;
}

}  // namespace

Problem problem_of(const PackedGemm& op) {
  const PackedWeights& w = op.w;
  const int groups = w.group == 0 ? 1 : kUnit / w.group;
  return {.rows = op.out.rows,
          .cols = op.out.cols,
          .units = w.padded_depth() / kUnit,
          .x_lines = kUnit * size_of(w.dtype) / kLineBytes,
          .weight_bytes = kPanelRows * kUnit * bits_of(w.coding) / 8,
          .scale_bytes = kPanelRows * (w.coding == Coding::kTable4 ? kTableEntries : groups) *
                         size_of(w.dtype),
          .same_scales = w.group == 0,
          .has_zeros = w.zeros != nullptr,
          .block_rows = op.by_expert.block_rows};
}

Problem problem_of(const Gemm& op) {
  const bool fp8 = op.x.values.dtype == DType::kF8;
  const int element_bytes = size_of(op.x.values.dtype);
  return {.rows = op.out.rows,
          .cols = op.out.cols,
          .units = ceil_div(op.x.values.cols, kUnit),
          .x_lines = element_bytes,
          .weight_bytes = kPanelRows * kUnit * element_bytes,
          .scale_bytes = fp8 ? kPanelRows * size_of(DType::kF32) : 0,
          .has_x_scales = fp8,
          .block_rows = op.by_expert.block_rows};
}

Plan plan_for(const PackedGemm& op, const DeviceLimits& limits) {
  const PackedWeights& w = op.w;
  const bool nibbles = bits_of(w.coding) == 4;
  const bool common = w.coding != Coding::kTable4 &&
                      (w.group == 0 || w.group >= (nibbles ? kLeastHopperGroup : kUnit));
  const Problem problem = problem_of(op);
  if (limits.is_hopper() && common) {
    return nibbles ? plan_among(kHopperNibbleTiles, true, problem, limits)
                   : plan_among(kHopperByteTiles, true, problem, limits);
  }
  return nibbles ? plan_among(kAmpereNibbleTiles, false, problem, limits)
                 : plan_among(kAmpereByteTiles, false, problem, limits);
}

Plan plan_for(const Gemm& op, const DeviceLimits& limits) {
  const Problem problem = problem_of(op);
  if (op.x.values.dtype == DType::kI8) return plan_among(kAmpereInt8Tiles, false, problem, limits);
  return limits.is_hopper() && op.x.quantized()
             ? plan_among(kHopperByteTiles, true, problem, limits)
             : plan_among(kAmpereByteTiles, false, problem, limits);
}

}  // namespace weft::cuda::panel
