// Workers that join over TCP. All replicas draw on them, and those beyond the need are spares.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "weft/server/fleet/recruiter.h"
#include "weft/server/launcher/placement.h"
#include "weft/server/rpc/acceptor.h"
#include "weft/server/rpc/worker_port.h"

namespace weft {

struct RemoteOptions {
  int ranks = 1;  // Of each replica.
  int replicas = 1;
  DeviceChoice device = DeviceChoice::kAuto;  // Then the first worker decides.
  // After so long a replica starts again without those that are missing.
  std::chrono::duration<double> rejoin_timeout{60};
};

// Up to `count` of them, on as few machines as can be, and those of a machine next to each other.
WorkerLinks pick_neighbours(const WorkerLinks& workers, int count);

class RemoteWorkers {
 public:
  RemoteWorkers(Listeners listeners, WorkerTerms terms, const RemoteOptions& options);

  // One for each replica, which must not outlive this. No first gather() returns before all
  // replicas can have a whole group.
  std::unique_ptr<Recruiter> make_recruiter();

 private:
  class ReplicaRecruiter;

  std::string admit(const std::shared_ptr<WorkerLink>& link);
  // With the lock held.
  WorkerLinks usable();

  const RemoteOptions options_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  WorkerLinks idle_;
  std::optional<bool> on_gpus_;
  bool all_have_come_ = false;
  int replicas_in_need_ = 0;
  int groups_ = 0;
  std::map<std::string, int> failed_starts_;  // By a worker's lineage.

  WorkerPort port_;
  Acceptor acceptor_;
};

}  // namespace weft
