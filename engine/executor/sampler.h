// The second half of a step: from logits to tokens, which stay on the device for the next step and
// are also copied to the host.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/executor/mailbox.h"
#include "weft/engine/executor/outbox.h"
#include "weft/engine/executor/slots.h"

namespace weft {

class Sampler {
 public:
  Sampler(Device& device, const StepLimits& limits, const SlotRecords& records);

  std::int32_t* last_tokens() const { return reinterpret_cast<std::int32_t*>(last_tokens_.get()); }

  // The settings for each sampling span, in order.
  static std::vector<SampleRow> rows_for(std::span<const Span> spans, const SlotTable& slots);

  // The logits have `logit_rows` rows a shard, of which those past `rows` are padding.
  Outbox::Parcel enqueue(std::vector<SampleRow> rows, std::span<const TokenMask> masks,
                         const Matrix& logits, int logit_rows, Stream& stream);

 private:
  void attach(std::span<const TokenMask> masks, std::vector<SampleRow>& rows);

  StepLimits limits_;
  SlotRecords records_;
  std::vector<std::uint32_t> mask_bits_;  // Kept, so that a step maps no fresh pages.
  Mailbox mailbox_;
  Buffer last_tokens_;  // By slot, and one more that padding rows write.
  Outbox outbox_;
};

}  // namespace weft
