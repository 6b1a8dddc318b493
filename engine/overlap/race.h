// Finds the fastest tactic for one shape, by timing.
#pragma once

#include <vector>

#include "weft/engine/overlap/tactic.h"

namespace weft {

struct Finalist {
  Tactic tactic;
  double speedup = 1;
};

// The few of `field`, or of its best one's GEMM variants, that clearly beat field.front(). Best
// first. What it times next depends on nothing but the times so far.
std::vector<Finalist> race(const std::vector<Tactic>& field, Hardware hardware,
                           const Stopwatch& seconds);

// Whether one more timing finds `challenger` no slower than `baseline`.
bool keeps_up(const Tactic& baseline, const Tactic& challenger, const Stopwatch& seconds);

}  // namespace weft
