// What a replica is to run, as far as that is known before its workers are.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "weft/engine/executor/options.h"
#include "weft/engine/model/summary.h"
#include "weft/server/rpc/worker_link.h"

namespace weft {

struct ReplicaPlan {
  ModelSummary model{};
  ExecutorOptions executor{};  // Without the next two.
  std::optional<int> max_num_seqs{};
  std::optional<int> max_num_batched_tokens{};
  bool length_was_asked = false;
  KvBudget kv_budget{};
  bool prefix_caching = true;
  std::string cache_root{};

  // With the defaults that depend on the devices.
  ExecutorOptions executor_for(std::span<const WorkerInfo> ranks) const;
};

}  // namespace weft
