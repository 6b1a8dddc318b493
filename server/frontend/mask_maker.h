// Works out the masks of a step on several threads, and makes them small for the way to the ranks.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "weft/engine/scheduler/mask_request.h"
#include "weft/server/common/task_queue.h"

namespace weft {

class MaskMaker {
 public:
  struct Failure {
    std::string cause{};
    std::optional<std::string> field{};  // If the request is at fault.
  };

  struct Masks {
    Sample sample{};
    std::map<JobId, Failure> failures{};  // These jobs cannot go on, and may lack a mask.
  };

  // The caller's thread is one of them. The others start once a step has work for them.
  explicit MaskMaker(int threads = usual_threads()) : threads_(threads) {}

  Masks make(const MaskRequests& requests);

 private:
  static int usual_threads();

  int threads_;
  std::optional<TaskQueue> helpers_;
};

}  // namespace weft
