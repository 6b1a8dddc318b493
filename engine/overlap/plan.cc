#include "weft/engine/overlap/plan.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

// A cut between tiles of the GEMM adds no partly filled tile.
constexpr int kGemmTileRows = 128;

// Into `count` runs that begin on multiples of `granule`.
std::vector<Range> cut_rows(int rows, int count, int granule, double first_share) {
  const int tiles = std::lcm(kGemmTileRows, granule);
  const int unit = rows >= count * tiles ? tiles : granule;
  const int units = ceil_div(rows, unit);
  const int first =
      std::clamp(static_cast<int>(std::lround(first_share * rows / unit)), 1, units - (count - 1));
  std::vector<Range> cuts{{0, first * unit}};
  for (int i = 1; i < count; ++i) {
    const int end = first + ceil_div((units - first) * i, count - 1);
    cuts.push_back({cuts.back().end, std::min(end * unit, rows)});
  }
  return cuts;
}

}  // namespace

void check(const OverlapOptions& options) {
  const Checker checker("overlap");
  checker.within("--overlap-chunks", options.chunks, 2, kMaxChunks);
  checker.within("--compute-streams", options.compute_streams, 1, kMaxChunks);
  checker.within("--comm-sms", options.comm_sms, 0, kMaxCommSms);
  checker.that(options.split_ratio >= 0 && options.split_ratio < 1,
               "--overlap-split-ratio is not from 0 to below 1");
}

Plan plan_step(int rows, Tactic tactic, int ranks, double first_share) {
  // A scatter pads its rows to equal shares, which only the step's last cut has room for.
  const int granule = tactic.reduce == Reduce::kScatter ? ranks : 1;
  tactic.chunks = std::min(tactic.chunks, ceil_div(rows, granule));
  if (tactic.schedule == Schedule::kOff || tactic.chunks < 2) {
    return {{.reduce = tactic.reduce}, {{0, rows}}};
  }
  return {tactic, cut_rows(rows, tactic.chunks, granule,
                           first_share > 0 ? first_share : 1.0 / tactic.chunks)};
}

}  // namespace weft
