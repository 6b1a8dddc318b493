// Picks a tactic for each size of step, by timing those that the user's options leave open.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "weft/engine/overlap/options.h"
#include "weft/engine/overlap/trial.h"

namespace weft {

struct Hardware {
  int ranks = 1;
  bool on_gpu = false;
};

// What the options allow for a step of this size. The first is the plainest, and the baseline; the
// others are those that the step has enough rows for.
std::vector<Tactic> candidates(const OverlapOptions& options, int tokens, Hardware hardware);

// The baseline for every size.
Tactics untuned_tactics(const OverlapOptions& options, Hardware hardware);

const Tactic& tactic_for(const Tactics& tactics, int tokens);

struct TuningTask {
  OverlapOptions options;
  int max_tokens = 0;
  Hardware hardware{};
  // No trial begins after this; the sizes that are left keep the baseline.
  std::chrono::duration<double> time_limit{15};
  // Runs a trial on all ranks and returns each one's seconds.
  std::function<std::vector<double>(const Trial&)> time{};
  std::function<void(int tokens, const Tactic& choice, double speedup)> on_choice{};
};

// Runs in one place for the whole group, and a trial takes as long as its slowest rank, so the
// ranks cannot disagree.
Tactics tune(const TuningTask& task);

}  // namespace weft
