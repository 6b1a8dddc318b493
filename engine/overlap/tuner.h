// Picks a tactic for each size of step, by timing those that the user's options leave open.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "weft/engine/overlap/trial.h"

namespace weft {

// The baseline for every size.
Tactics untuned_tactics(const OverlapOptions& options, Hardware hardware);

struct TuningTask {
  OverlapOptions options;
  int max_tokens = 0;
  int max_graph_tokens = 0;  // 0 if no step replays a graph.
  Hardware hardware{};
  // No trial begins after this; the sizes that are left keep the baseline.
  std::chrono::duration<double> time_limit{15};
  // Runs a trial on all ranks and returns each one's seconds.
  std::function<std::vector<double>(const Trial&)> time{};
  // With the trial that won.
  std::function<void(const Trial& choice, double speedup)> on_choice{};
};

struct Tuning {
  Tactics tactics;
  bool complete = true;  // Whether the time limit left every trial to run.
};

// Runs in one place for the whole group, and a trial takes as long as its slowest rank, so the
// ranks cannot disagree.
Tuning tune(const TuningTask& task);

}  // namespace weft
