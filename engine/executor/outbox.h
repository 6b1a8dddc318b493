// Scored tokens that travel to the host in one copy.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "weft/engine/backend/device.h"
#include "weft/engine/step/step.h"

namespace weft {

int most_top_logprobs(std::span<const SampleRow> rows);

// May be sent once a step.
class Outbox {
 public:
  // Valid until the outbox has been sent kMaxStepsInFlight more times.
  class Parcel {
   public:
    // Waits for the tokens, and so for all that was enqueued before them.
    std::vector<SampledToken> collect() const;

   private:
    friend class Outbox;
    std::vector<SampleRow> rows_;
    const ScoredToken* scored_ = nullptr;
    Event* arrived_ = nullptr;
  };

  Outbox(Device& device, int rows, int top_logprobs);

  // For SampleTokens::out, with a max_top_logprobs of most_top_logprobs(rows).
  ScoredToken* out() const { return reinterpret_cast<ScoredToken*>(scored_.get()); }
  Parcel send(std::vector<SampleRow> rows, Stream& stream);

 private:
  struct Landing {
    Buffer scored;
    std::unique_ptr<Event> arrived;
  };

  Buffer scored_;
  std::array<Landing, kMaxStepsInFlight> landings_;
};

}  // namespace weft
