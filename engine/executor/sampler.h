// The second half of a step: from logits to tokens, which stay on the device for the next step and
// are also copied to the host.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "weft/engine/executor/mailbox.h"
#include "weft/engine/executor/slots.h"

namespace weft {

class Sampler {
 public:
  // Tokens on their way to the host. Valid until kMaxStepsInFlight more steps have been enqueued.
  class Draw {
   public:
    // Waits for them, and so for all of the step.
    std::vector<SampledToken> collect() const;

   private:
    friend class Sampler;
    std::vector<SampleRow> rows_;
    int width_ = 1;
    const ScoredToken* scored_ = nullptr;
    Event* arrived_ = nullptr;
  };

  Sampler(Device& device, const StepLimits& limits);

  const std::int32_t* last_tokens() const {
    return reinterpret_cast<const std::int32_t*>(last_tokens_.get());
  }

  // The settings for each sampling span, in order.
  static std::vector<SampleRow> rows_for(std::span<const Span> spans, const SlotTable& slots);

  // The logits have `logit_rows` rows a shard, of which those past `rows` are padding.
  Draw enqueue(std::vector<SampleRow> rows, std::span<const TokenMask> masks, const Matrix& logits,
               int logit_rows, Stream& stream);

 private:
  struct Landing {
    Buffer scored;
    std::unique_ptr<Event> arrived;
  };

  std::vector<std::uint32_t> attach(std::span<const TokenMask> masks,
                                    std::vector<SampleRow>& rows) const;

  StepLimits limits_;
  Mailbox mailbox_;
  Buffer last_tokens_;  // By slot, and one more that padding rows write.
  Buffer scored_;
  std::array<Landing, kMaxStepsInFlight> landings_;
};

}  // namespace weft
