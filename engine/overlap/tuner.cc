#include "weft/engine/overlap/tuner.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <set>

#include "weft/engine/overlap/plan.h"

namespace weft {
namespace {

// The embedding and three layers: enough that filling and draining the pipeline, which a whole
// model does once, does not decide the race.
constexpr int kTrialStages = 7;
constexpr int kFinalists = 2;
constexpr int kDuelRounds = 2;
constexpr double kRoundSeconds = 0.01;
// Above the noise of a trial, so that the choice is never slower than the baseline.
constexpr double kLeastSpeedup = 1.03;
// Gains shrink with the step, so smaller ones are not tried after this many sizes without one.
constexpr int kSizesWithoutGain = 2;

// Drops the entries that repeat the one before.
Tactics merged(Tactics tactics) {
  for (auto entry = std::next(tactics.begin()); entry != tactics.end();) {
    entry = entry->second == std::prev(entry)->second ? tactics.erase(entry) : std::next(entry);
  }
  return tactics;
}

class Race {
 public:
  explicit Race(const TuningTask& task) : task_(task) {}

  bool time_is_up() const { return std::chrono::steady_clock::now() - start_ > task_.time_limit; }

  // One run of each finds the finalists, which then run longer against the baseline.
  Tactic winner(int tokens, const std::vector<Tactic>& field) const {
    std::multimap<double, Tactic> heat;
    for (auto tactic = field.begin() + 1; tactic != field.end() && !time_is_up(); ++tactic) {
      heat.emplace(seconds(tokens, *tactic, 1), *tactic);
    }
    if (time_is_up()) return field.front();

    Tactic best = field.front();
    double best_speedup = 1;
    for (int place = 0; const auto& [once, tactic] : heat) {
      if (++place > kFinalists) break;
      const double speedup = duel(tokens, field.front(), tactic, repeats_for(kRoundSeconds, once));
      if (speedup < std::max(best_speedup, kLeastSpeedup)) continue;
      best = tactic;
      best_speedup = speedup;
    }
    if (task_.on_choice) task_.on_choice(tokens, best, best_speedup);
    return best;
  }

 private:
  // The challenger's speed-up in its worst round, so that one stall of the baseline decides
  // nothing.
  double duel(int tokens, const Tactic& baseline, const Tactic& challenger, int repeats) const {
    double worst = std::numeric_limits<double>::max();
    for (int round = 0; round < kDuelRounds && worst >= kLeastSpeedup; ++round) {
      if (time_is_up()) return 0;
      const double plain = seconds(tokens, baseline, repeats);
      worst = std::min(worst, plain / seconds(tokens, challenger, repeats));
    }
    return worst;
  }

  double seconds(int tokens, const Tactic& tactic, int repeats) const {
    return std::ranges::max(task_.time({tokens, tactic, kTrialStages, repeats}));
  }

  const TuningTask& task_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace

std::vector<Tactic> candidates(const OverlapOptions& options, int tokens, Hardware hardware) {
  const bool spare_sms = hardware.on_gpu && options.comm_sms > 0;
  std::vector<Tactic> tactics;
  for (const Reduce reduce : {Reduce::kNccl, Reduce::kScatter}) {
    if (options.reduce.value_or(reduce) != reduce) continue;
    const bool uncut = tokens < options.min_tokens || options.schedule == Schedule::kOff;
    if (options.schedule && !uncut) {
      tactics.push_back({*options.schedule, options.chunks, reduce, spare_sms});
      continue;
    }
    tactics.push_back({.reduce = reduce});
    if (uncut) continue;
    for (const Schedule schedule : {Schedule::kInterleave, Schedule::kSplit}) {
      for (const int chunks : std::set{2, 4, options.chunks}) {
        tactics.push_back({schedule, chunks, reduce, spare_sms});
        if (spare_sms) tactics.push_back({schedule, chunks, reduce, false});
      }
    }
  }
  const auto altered = [&](const Tactic& tactic) {
    return plan_step(tokens, tactic, hardware.ranks, options.split_ratio).tactic != tactic;
  };
  tactics.erase(std::remove_if(tactics.begin() + 1, tactics.end(), altered), tactics.end());
  return tactics;
}

Tactics untuned_tactics(const OverlapOptions& options, Hardware hardware) {
  Tactics tactics;
  for (const int tokens : {1, std::max(options.min_tokens, 1)}) {
    tactics[tokens] = candidates(options, tokens, hardware).front();
  }
  return merged(tactics);
}

const Tactic& tactic_for(const Tactics& tactics, int tokens) {
  return std::prev(tactics.upper_bound(tokens))->second;
}

Tactics tune(const TuningTask& task) {
  // A choice serves the steps from its size up to the next, where it can only gain more.
  std::set<int, std::greater<>> sizes{task.max_tokens};
  for (int tokens = 1; tokens < task.max_tokens; tokens *= 2) sizes.insert(tokens);
  sizes.insert(std::clamp(task.options.min_tokens, 1, task.max_tokens));

  const Race race(task);
  Tactics tactics;
  for (int without_gain = 0; const int tokens : sizes) {
    const std::vector<Tactic> field = candidates(task.options, tokens, task.hardware);
    const bool open = field.size() > 1 && without_gain < kSizesWithoutGain;
    tactics[tokens] = open ? race.winner(tokens, field) : field.front();
    without_gain = tactics[tokens] == field.front() ? without_gain + 1 : 0;
  }
  return merged(tactics);
}

}  // namespace weft
