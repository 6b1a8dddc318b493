#include "weft/engine/overlap/plan.h"

#include <algorithm>
#include <cmath>

#include "weft/kernels/core/check.h"

namespace weft {
namespace {

// A cut between tiles of the GEMM adds no partly filled tile.
constexpr int kGemmTileRows = 128;
// Every chunk reads all the weights again. On an H100 an int8 GEMM turns from bound by memory to
// bound by arithmetic at about 250 rows (1,450 TOP/s over 3.16 TB/s), so two chunks of four times
// that lose little.
constexpr int kAutoMinTokens = 2048;

std::vector<Range> cut_rows(int rows, int count, double first_share) {
  const int unit = rows >= count * kGemmTileRows ? kGemmTileRows : 1;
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

Plan plan_step(int rows, const OverlapOptions& options, bool gpu_link) {
  const Schedule schedule =
      options.schedule.value_or(gpu_link ? Schedule::kInterleave : Schedule::kOff);
  const int min_tokens = options.min_tokens.value_or(options.schedule ? 0 : kAutoMinTokens);
  const int count = std::min(options.chunks, rows);
  if (schedule == Schedule::kOff || rows < min_tokens || count < 2) return {.cuts = {{0, rows}}};
  const double first_share = options.split_ratio > 0 ? options.split_ratio : 1.0 / count;
  return {schedule, cut_rows(rows, count, first_share)};
}

}  // namespace weft
