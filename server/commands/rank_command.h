// The hidden command `rank`: the process of one rank, which `weft serve` and `weft worker` start.
#pragma once

#include <functional>
#include <string>

#include "weft/server/commands/tls_flags.h"
#include "weft/server/launcher/placement.h"
#include "weft/server/worker/worker.h"

namespace weft {

inline constexpr const char* kTokenVariable = "WEFT_JOIN_TOKEN";
inline constexpr const char* kLineageVariable = "WEFT_RANK_LINEAGE";

// No variable sets any of these, since those are meant for its parent.
struct RankCommand {
  std::string join{};  // Empty joins the parent.
  ClientTlsFlags tls{};
  std::string model_folder{};
  PlacementOptions placement{};
  std::string uuid{};
  int ranks_on_device = 1;
};

[[noreturn]] void run_rank(const RankCommand& command, std::function<RankDevice()> open_device);

}  // namespace weft
