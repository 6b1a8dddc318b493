// The log-probabilities of known tokens. Their logits are made a few rows at a time, since those of
// a whole prefill would take gigabytes.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/executor/forward_pass.h"
#include "weft/engine/executor/mailbox.h"
#include "weft/engine/executor/outbox.h"

namespace weft {

class Scorer {
 public:
  // One of each for every scored token.
  struct Rows {
    std::vector<SampleRow> settings{};
    std::vector<std::int32_t> in_step{};
  };

  // `last_tokens` is the sampler's, and is not written.
  Scorer(Device& device, const StepLimits& limits, std::int32_t* last_tokens);

  Rows rows_for(std::span<const Scoring> scorings, const StepLayout& layout) const;
  // Overwrites the pass's logits.
  Outbox::Parcel enqueue(Rows rows, const Matrix& hidden, ForwardPass& pass);

 private:
  int vocab_size_;
  std::int32_t* last_tokens_;
  Mailbox mailbox_;
  Outbox outbox_;
};

}  // namespace weft
