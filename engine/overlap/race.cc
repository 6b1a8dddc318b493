#include "weft/engine/overlap/race.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "weft/engine/overlap/trial.h"

namespace weft {
namespace {

constexpr int kFinalists = 3;
constexpr int kDuelRounds = 2;
constexpr int kPlayoffRounds = 4;
constexpr double kRoundSeconds = 0.01;
// A heat only ranks the field, but one run of a few rows is over before the host's clock can tell.
constexpr double kHeatSeconds = 0.001;
// Above the noise of a trial, so that the choice is never slower than the baseline.
constexpr double kLeastSpeedup = 1.03;

double speedup(const Tactic& baseline, const Tactic& challenger, int repeats,
               const Stopwatch& seconds) {
  const double plain = seconds(baseline, repeats);
  return std::isfinite(plain) ? plain / seconds(challenger, repeats) : 0;
}

// Finalists lie closer together than the noise of a duel, so they take turns for some more rounds.
void rank(std::vector<Finalist>& finalists, int repeats, const Stopwatch& seconds) {
  std::ranges::stable_sort(finalists, std::greater(), &Finalist::speedup);
  if (finalists.size() < 2) return;
  std::vector<std::pair<double, Finalist>> totals;
  totals.reserve(finalists.size());
  for (const Finalist& finalist : finalists) totals.emplace_back(0, finalist);
  for (int round = 0; round < kPlayoffRounds; ++round) {
    for (auto& [total, finalist] : totals) total += seconds(finalist.tactic, repeats);
    std::ranges::reverse(totals);  // A GPU that heats up favours whoever runs first.
  }
  std::ranges::stable_sort(totals, {}, [](const auto& entry) { return entry.first; });
  std::ranges::transform(totals, finalists.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace

std::vector<Finalist> race(const std::vector<Tactic>& field, Hardware hardware,
                           const Stopwatch& seconds) {
  const Tactic& baseline = field.front();
  const double plain = seconds(baseline, 1);
  const int heat_repeats = repeats_for(kHeatSeconds, plain);
  std::multimap<double, Tactic> heat;
  for (const Tactic& tactic : field) heat.emplace(seconds(tactic, heat_repeats), tactic);

  // One of the variants is the GEMM that kAuto takes anyway, and must not win by chance.
  const auto [leading_seconds, leader] = *heat.begin();
  for (const Tactic& variant : gemm_variants(leader, hardware)) {
    const double time = seconds(variant, heat_repeats);
    if (time * kLeastSpeedup < leading_seconds) heat.emplace(time, variant);
  }
  std::erase_if(heat, [&](const auto& entry) { return entry.second == baseline; });

  std::vector<Finalist> finalists;
  for (int place = 0; const auto& [time, tactic] : heat) {
    if (++place > kFinalists) break;
    // The worst round counts, so that one stall of the baseline decides nothing.
    double worst = std::numeric_limits<double>::max();
    for (int round = 0; round < kDuelRounds && worst >= kLeastSpeedup; ++round) {
      worst = std::min(worst, speedup(baseline, tactic, repeats_for(kRoundSeconds, time), seconds));
    }
    if (worst >= kLeastSpeedup) finalists.push_back({tactic, worst});
  }
  rank(finalists, repeats_for(kRoundSeconds, leading_seconds), seconds);
  return finalists;
}

bool keeps_up(const Tactic& baseline, const Tactic& challenger, const Stopwatch& seconds) {
  const int repeats = repeats_for(kRoundSeconds, seconds(baseline, 1));
  return speedup(baseline, challenger, repeats, seconds) >= 1;
}

}  // namespace weft
