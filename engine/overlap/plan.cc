#include "weft/engine/overlap/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

// A multiple of this divides into the tiles of a GEMM, and of attention, without padding.
constexpr int kRoundRows = 128;
// Below this, chunks of equal rows win: round steps then fill the waves of every GEMM and of
// attention.
constexpr double kToleratedImbalance = 0.125;

void check(const Tactic& tactic) {
  const Checker checker("tactic");
  checker.within("chunks", tactic.chunks, 1, kMaxChunks);
  checker.within("compute_streams", tactic.compute_streams, 1, kMaxChunks);
  checker.that(tactic.gemm_sms >= 0, "gemm_sms is negative; 0 stands for all SMs");
  checker.that(tactic.tail_sms >= 0, "tail_sms is negative");
  checker.that(tactic.first_share >= 0 && tactic.first_share < 1,
               "first_share is not from 0 to below 1");
}

class Cutter {
 public:
  Cutter(const Workload& workload, const Tactic& tactic, int granule)
      : workload_(workload), tactic_(tactic), unit_(std::lcm(kRoundRows, granule)) {
    if (workload.rows < tactic.chunks * unit_) unit_ = granule;
    // A split cuts only the tail, whose rows all cost the same.
    if (tactic.schedule == Schedule::kInterleave && tactic.first_share == 0) {
      costs_ = workload.row_costs;
    }
  }

  // The end of the chunk that starts at `begin`, if so many chunks are left, itself included.
  int end_of(int begin, int chunks) const {
    if (chunks == 1) return workload_.rows;
    const int lowest = begin + unit_;
    const int highest = (ceil_div(workload_.rows, unit_) - (chunks - 1)) * unit_;
    const bool fixed = begin == 0 && tactic_.first_share > 0;
    const double ideal = fixed ? tactic_.first_share * workload_.rows : even_end(begin, chunks);
    return std::clamp(static_cast<int>(std::lround(ideal / unit_)) * unit_, lowest, highest);
  }

 private:
  // Where one part in `chunks` of the cost from `begin` on is reached.
  double even_end(int begin, int chunks) const {
    const double by_rows = begin + 1.0 * (workload_.rows - begin) / chunks;
    if (costs_.empty()) return by_rows;
    const auto cost_until = [&](int end) {
      return std::accumulate(costs_.begin() + begin, costs_.begin() + end, 0.0);
    };
    double left = cost_until(workload_.rows) / chunks;
    if (std::abs(cost_until(static_cast<int>(by_rows)) / left - 1) < kToleratedImbalance) {
      return by_rows;
    }
    int end = begin;
    for (; end + 1 < workload_.rows && left >= costs_[end]; ++end) left -= costs_[end];
    return end + left / costs_[end];
  }

  const Workload& workload_;
  const Tactic& tactic_;
  int unit_;
  std::span<const float> costs_;
};

}  // namespace

Plan plan_cuts(const Workload& workload, Tactic tactic) {
  check(tactic);
  Checker("plan").that(
      workload.row_costs.empty() ||
          (std::ssize(workload.row_costs) == workload.rows &&
           std::ranges::all_of(workload.row_costs, [](float cost) { return cost > 0; })),
      "row_costs needs one positive cost for each row");
  // A scatter pads its rows to equal shares, which only the last cut has room for.
  const int granule = tactic.reduce == Reduce::kScatter ? workload.ranks : 1;
  tactic.chunks = std::min(tactic.chunks, ceil_div(workload.rows, granule));
  if (tactic.schedule == Schedule::kOff || tactic.chunks < 2) {
    return {{.reduce = tactic.reduce, .gemm = tactic.gemm}, {{0, workload.rows}}};
  }
  const Cutter cutter(workload, tactic, granule);
  Plan plan{tactic, {}};
  for (int begin = 0, left = tactic.chunks; left > 0; --left, begin = plan.rows()) {
    plan.cuts.push_back({begin, cutter.end_of(begin, left)});
  }
  return plan;
}

}  // namespace weft
