// The front-end's end of one worker's stream.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/server/frontend/replica.h"

namespace weft {

namespace wire {
class Command;
class Report;
}  // namespace wire

struct WorkerInfo {
  RankInfo rank{};
  std::string machine{};  // Equal for the containers of one host.
  std::string name{};     // For people.
  std::string lineage{};  // Its successors under the same `weft worker` have the same one.
  std::size_t device_bytes = 0;
  int ranks_on_device = 1;  // Of any replica, itself included.
  int sm_count = 0;
  std::string problem{};  // Why it cannot serve, if so.

  bool on_gpu() const { return sm_count > 0; }
};

// Any thread may call.
class WorkerLink {
 public:
  // Both run on the link's threads, and must neither block nor call the link.
  struct Listener {
    std::function<void(const wire::Report&)> on_report{};
    // Once at most. Has no cause if the stream just closed.
    std::function<void(const std::optional<std::string>& cause)> on_end{};
  };

  virtual ~WorkerLink() = default;

  virtual const WorkerInfo& info() const = 0;
  virtual bool is_open() const = 0;
  // Tells of an earlier end at once.
  virtual void listen(Listener listener) = 0;
  // Blocks while the worker does not read, until the link ends.
  virtual void send(const wire::Command& command) = 0;
  // Closes the stream, which makes the worker exit. The listener is not called after it returns.
  virtual void dismiss() = 0;
};

using WorkerLinks = std::vector<std::shared_ptr<WorkerLink>>;

}  // namespace weft
