// All replicas of a server, each with a thread that keeps it up.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "weft/server/fleet/keeper.h"

namespace weft {

class Fleet {
 public:
  // Starts a replica for each recruiter.
  Fleet(ReplicaPlan plan, std::vector<std::unique_ptr<Recruiter>> recruiters, Router& router,
        const RestartOptions& restarts);
  // Ends the workers.
  ~Fleet();

  // Waits for all replicas, and tells of the one with the least room. Gives nothing once stopped,
  // and throws if one fails to start.
  std::optional<FirstStart> await_start(const std::stop_token& stopped);
  // Returns once stopped, and throws when no replica is left.
  void watch(const std::stop_token& stopped);

 private:
  void keep(int index, Recruiter& workers, const std::stop_token& stopped);
  void note_start(const FirstStart& start);

  const ReplicaPlan plan_;
  Router& router_;
  const RestartOptions restarts_;
  const int replicas_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int started_ = 0;
  std::optional<FirstStart> smallest_;
  int given_up_ = 0;
  std::string last_cause_;

  std::vector<std::jthread> keepers_;
};

}  // namespace weft
