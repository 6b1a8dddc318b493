#include "weft/kernels/cuda/gemm/tiled/plan.h"

#include <limits>

namespace weft::cuda::tiled {
namespace {

// What an H100's L2 keeps while another operand streams through: each half of its 50 MB holds a
// copy of what all SMs read.
constexpr std::int64_t kCachedBytes = 20 << 20;
// With deeper rows, a wave of this height is about square, and so reads the least.
constexpr int kLeastBandRows = 2048;

// Only the largest blocks are chosen where an expert is likely to fill several.
bool has_long_runs(const Gemm& op) {
  return op.by_expert.block_rows == kMostExpertBlockRows;
}

// With few tiles of rows the weights come from memory for each, and are the dearer operand.
Sharing sharing_for(const Gemm& op, int row_tiles, int sm_count) {
  constexpr int kFewRowTiles = 6;
  if (row_tiles == 1 || sm_count == 1) return Sharing::kNone;
  if (op.by_expert.present()) return has_long_runs(op) ? Sharing::kRows : Sharing::kNone;
  return row_tiles <= kFewRowTiles && row_tiles % 2 == 0 ? Sharing::kWeights : Sharing::kRows;
}

Plan lay_out(const Gemm& op, Tile tile, int splits, int sm_count) {
  const int row_tiles = ceil_div(op.out.rows, tile.rows);
  const int col_tiles = ceil_div(op.out.cols, kCols);
  Plan plan{.tile = tile, .sharing = sharing_for(op, row_tiles, sm_count), .splits = splits};
  plan.height = ceil_div(row_tiles, plan.sharing == Sharing::kWeights ? 2 : 1);
  plan.width = ceil_div(col_tiles, plan.sharing == Sharing::kRows ? 2 : 1);
  plan.depth = ceil_div(static_cast<int>(op.x.values.row_bytes()), kLineBytes);
  plan.clusters = std::min(sm_count / plan.cluster_size(), plan.pieces());
  plan.reads_weights_once = op.by_expert.present() ? !has_long_runs(op) : plan.height == 1;
  return plan;
}

bool can_split(const Plan& plan) {
  const std::int64_t blocks = std::int64_t{plan.pieces()} * plan.cluster_size();
  return plan.splits <= plan.depth && blocks * plan.tile.rows * kCols * 4 <= kSplitSumsBytes;
}

// The constants are a fit to the times of all plans on an H100, for the layers of Llama-3.1-8B and
// of an eighth of the 70B, from 9 to 2,048 rows. Its choice is on average 1.2% from the best.
double nanoseconds_of(const Gemm& op, const Plan& plan) {
  // That multiply the same weights.
  const int row_tiles =
      op.by_expert.present() ? 1 : plan.height * (plan.sharing == Sharing::kWeights ? 2 : 1);
  const double rows = plan.tile.rows;
  const double multiplying = 2.21 * rows;
  const double filling = std::max(175 + 1.34 * rows, row_tiles == 1 ? 324. : 0.);
  const double storing = 19.5 * rows;
  const double meeting = plan.splits > 1 ? 2460 + 6.15 * rows * plan.splits : 0;
  const auto wave_of = [&](int clusters) {
    const double reading =
        (plan.reads_weights_once ? 4.99 : 8.77) * clusters * plan.cluster_size() / row_tiles;
    const double step = std::max({multiplying, filling, reading});
    return clusters > 0 ? ceil_div(plan.depth, plan.splits) * step + storing + meeting : 0;
  };
  const int full_waves = plan.pieces() / plan.clusters;
  return full_waves * wave_of(plan.clusters) + wave_of(plan.pieces() % plan.clusters);
}

int band_of(const Gemm& op, const Plan& plan) {
  // In the order of the blocks, since those that are in use come first.
  if (op.by_expert.present()) return 1;
  const auto cached_rows = static_cast<int>(kCachedBytes / op.x.values.row_bytes());
  const int bands = ceil_div(op.out.rows, std::max(cached_rows, kLeastBandRows));
  return ceil_div(plan.height, bands);
}

}  // namespace

Plan plan_for(const Gemm& op, const DeviceLimits& limits) {
  const int sm_count = limits.sms_within(op.sm_budget);
  const int block_rows = op.by_expert.block_rows;
  const int largest = op.by_expert.present()
                          ? block_rows
                          : std::min(most_rows(op.x.values.dtype, op.x.has_groups()),
                                     round_up(op.out.rows, kRowUnit));
  // Sums of int8 are exact, so their order does not show.
  const int most_splits =
      limits.batch_invariant && op.x.values.dtype != DType::kI8 ? 1 : kMaxSplits;
  Plan best;
  double least = std::numeric_limits<double>::infinity();
  for (int rows = std::max(kRowUnit, block_rows); rows <= largest; rows += kRowUnit) {
    for (int splits = 1; splits <= most_splits; ++splits) {
      const Plan plan = lay_out(op, {rows}, splits, sm_count);
      if (splits > 1 && !can_split(plan)) break;
      if (const double time = nanoseconds_of(op, plan); time < least) {
        best = plan;
        least = time;
      }
    }
  }
  best.band = band_of(op, best);
  const int room = limits.shared_bytes_per_block - best.tile.bytes_after_ring();
  best.stages = std::min(room / best.tile.stage_bytes(), kMaxStages);
  return best;
}

}  // namespace weft::cuda::tiled
