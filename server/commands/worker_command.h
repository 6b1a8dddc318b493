// `weft worker`.
#pragma once

#include <optional>
#include <string>

#include "weft/server/launcher/placement.h"

namespace weft {

struct WorkerCommand {
  std::string join{};
  std::optional<int> rank{};
  PlacementOptions placement{.ranks = 1};
};

void run_worker_command(const WorkerCommand& command);

}  // namespace weft
