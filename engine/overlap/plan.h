// How one step is cut. A pure function of what all ranks share, so they all cut alike.
#pragma once

#include <vector>

#include "weft/engine/overlap/options.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

struct Plan {
  Tactic tactic;            // As it will run: a step may have too few rows for the one asked for.
  std::vector<Range> cuts;  // Consecutive, not empty, and covering the step's rows.

  int rows() const { return cuts.back().end; }
  // The rows that pass through a stage together.
  std::vector<Range> chunks() const {
    return tactic.schedule == Schedule::kInterleave ? cuts : std::vector<Range>{{0, rows()}};
  }
  // The rows of a chunk that are reduced together.
  std::vector<Range> pieces(Range chunk) const {
    return tactic.schedule == Schedule::kSplit ? cuts : std::vector<Range>{chunk};
  }
};

// Throws std::invalid_argument, naming the flag.
void check(const OverlapOptions& options);

// For a step of at least one row. `first_share` is OverlapOptions::split_ratio.
Plan plan_step(int rows, Tactic tactic, int ranks, double first_share);

}  // namespace weft
