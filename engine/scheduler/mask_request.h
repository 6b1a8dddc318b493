// The masks that a step needs. Working them out takes time, so the scheduler leaves it to others.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "weft/engine/scheduler/job.h"

namespace weft {

// Those of a step share nothing, so each may have a thread of its own.
struct MaskRequest {
  JobId job = 0;
  int slot = 0;
  const Grammar* grammar = nullptr;
  std::unique_ptr<Matcher>* matcher = nullptr;
  std::span<const TokenId> output{};

  // A matcher that is new catches up, as after the loss of a group.
  std::span<const std::uint32_t> allowed() const {
    if (!*matcher) *matcher = grammar->start();
    return (*matcher)->allowed_after(output);
  }
};

struct MaskRequests {
  StepId step = 0;
  std::vector<MaskRequest> rows{};
};

}  // namespace weft
