// The workers that a server starts on its own machine.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "weft/server/fleet/recruiter.h"
#include "weft/server/launcher/placement.h"
#include "weft/server/rpc/worker_port.h"

namespace weft {

// Each gets one end of a pair of sockets, so there is no name that others could reach, or that
// could be left behind. They live only as long as the thread that calls gather().
class LocalWorkers final : public Recruiter {
 public:
  // For one of so many replicas, which share the placement evenly.
  LocalWorkers(Placement placement, WorkerTerms terms, int replica = 0, int replicas = 1);

  int ranks() const override { return static_cast<int>(devices_.size()); }
  WorkerLinks gather(const std::stop_token& stopped) override;
  void note_start() override;
  // Only a start tells whether a device is back, so the next restart tries it.
  bool could_grow() override { return false; }
  std::string dismiss(const GroupEnded& end) override;

 private:
  struct Device {
    int index = 0;  // In the placement.
    std::string uuid{};
    int failed_starts = 0;
  };

  std::vector<Device*> usable_devices();
  void launch(const Device& device);
  std::shared_ptr<WorkerLink> await_hello(int rank, const std::stop_token& stopped);

  Placement placement_;
  std::vector<Device> devices_;
  std::vector<Device*> in_use_;  // By rank.
  bool has_started_ = false;     // The group on those.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<int, std::shared_ptr<WorkerLink>> joined_;  // By process.

  WorkerPort port_;
  std::deque<Process> processes_;  // By rank.
};

}  // namespace weft
