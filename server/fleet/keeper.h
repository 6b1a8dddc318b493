// Keeps one replica up: starts a group of ranks, and another whenever that is lost.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>

#include "weft/server/fleet/recruiter.h"
#include "weft/server/fleet/replica_plan.h"
#include "weft/server/fleet/restart_budget.h"
#include "weft/server/frontend/router.h"
#include "weft/server/rpc/worker_group.h"

namespace weft {

struct FirstStart {
  LoadReport loaded{};
  int max_model_len = 0;
};

struct KeeperOptions {
  int index = 0;        // Its seat at the router.
  std::string label{};  // Goes before what it logs and throws.
  RestartOptions restarts{};
  std::function<void(const FirstStart&)> on_first_start{};
};

class Keeper {
 public:
  Keeper(const ReplicaPlan& plan, Recruiter& workers, Router& router, KeeperOptions options);

  // Returns once stopped. Throws if the first start fails, or when the restarts run out. No worker
  // is left either way.
  void run(const std::stop_token& stopped);

 private:
  // How one group ended.
  struct Life {
    std::string cause{};
    bool was_lost = true;  // If not, it was asked to end.
    RestartBudget::Seconds service{};
  };

  Life live(const std::stop_token& stopped);
  FirstStart start(WorkerGroup& group, std::optional<Replica>& replica);
  int length_for(std::int64_t pool_tokens) const;
  void announce(const WorkerGroup& group, const FirstStart& start);

  const ReplicaPlan& plan_;
  Recruiter& workers_;
  Router& router_;
  const KeeperOptions options_;
  std::optional<int> first_length_;  // Once it has started.
};

}  // namespace weft
