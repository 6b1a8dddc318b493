// Where rows are cut. A pure function of what all ranks share, so they all cut alike.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/overlap/tactic.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

struct Plan {
  Tactic tactic;            // As it will run: there may be too few rows for the one asked for.
  std::vector<Range> cuts;  // Consecutive and covering the rows. Only a sole cut can be empty.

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

struct Workload {
  int rows = 0;
  int ranks = 1;
  // The time of each row's way through a whole stage or layer, in any unit. If empty, all are
  // equal.
  std::span<const float> row_costs{};
};

// Cuts fall on round numbers of rows if there are enough. Unless the tactic fixes the first share,
// they give the chunks about equal costs. Throws std::invalid_argument for a tactic that makes no
// sense.
Plan plan_cuts(const Workload& workload, Tactic tactic);

}  // namespace weft
