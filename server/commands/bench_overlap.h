// `weft bench overlap`: how much of the communication each schedule and seam hides.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "weft/server/commands/serve.h"

namespace weft {

struct OverlapBenchOptions {
  ServeOptions server{};
  std::vector<int> tokens{1024, 4096};
  // Set, or with too few GPUs for the ranks, one rank runs against a modelled link.
  std::optional<int> link_gb_per_s{};
  bool decode = false;
  bool only_auto = false;
  std::string trace{};
  bool json = false;
};

// Call it on the main thread.
void run_bench_overlap(const OverlapBenchOptions& options, std::ostream& out);

}  // namespace weft
