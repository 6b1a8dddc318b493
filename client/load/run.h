// Sends planned requests on time, and waits for all of them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "weft/client/load/target.h"

namespace weft::load {

struct Run {
  // In the plan's order. Each has failed, or has finished and has at least one arrival.
  std::vector<Outcome> outcomes{};
  double seconds = 0;
  int most_open = 0;
};

// A request that is due while `max_concurrency` are open waits, and its clock starts when it is
// sent. `on_progress` gets the number that have ended, whenever that grows.
Run run_load(Target& target, std::span<const PlannedRequest> plan, int max_concurrency,
             const std::function<void(int)>& on_progress = {});

}  // namespace weft::load
