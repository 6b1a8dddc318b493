// The ranks that a command starts on this machine.
#pragma once

#include <deque>
#include <string>

#include "weft/engine/model/summary.h"
#include "weft/server/commands/serve.h"
#include "weft/server/launcher/private_socket.h"
#include "weft/server/rpc/worker_group.h"

namespace weft {

// All that can be known of the ranks, and refused, before any of them starts.
struct RankPlan {
  Placement placement;
  ExecutorOptions executor;
  ModelSummary model;
};

// Downloads the model if need be.
RankPlan plan_ranks(const ServeOptions& options, const Machine& machine);

class LocalRanks {
 public:
  explicit LocalRanks(const Placement& placement);

  // Returns once all have joined. They live only as long as the thread that calls this.
  void launch();
  WorkerGroup& group() { return group_; }
  // Ends the workers, as the destructor does. No result is handled after it returns.
  void dismiss();
  // Adds what became of a lost rank's process.
  std::string explain(const GroupEnded& end) const;

 private:
  Placement placement_;
  PrivateSocket socket_;
  WorkerGroup group_;
  std::deque<Process> workers_;  // By rank.
};

}  // namespace weft
