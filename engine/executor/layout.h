// Lays a step's spans out as rows.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/executor/slots.h"
#include "weft/kernels/core/attention.h"

namespace weft {

struct StepLayout {
  // By row.
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> positions;
  std::vector<std::int32_t> cache_slots;

  std::vector<Segment> segments;  // One per span or padding row.
  std::vector<std::int32_t> block_table;
  std::vector<std::int32_t> logit_rows;   // Of the sampling spans, in their order; then padding.
  std::vector<std::int32_t> scored_rows;  // Of the scorings, in their order.

  int rows() const { return static_cast<int>(tokens.size()); }
  // Appends rows that attend to nothing, write no KV, and have logits.
  void pad_to(int padded_rows);
  // The parts of the segments that lie in `chunk`, with rows counted from its start. A sequence
  // that is cut attends, in the later chunk, to the keys that the earlier one wrote.
  std::vector<Segment> segments_in(Range chunk) const;
  // How many of those, from the first on, attention may treat as decoding. The rest of a cut
  // sequence is none, however short: its earlier keys are still being written.
  int decode_count_in(Range chunk) const;
};

// Spans of one token come first, as attention needs. The slots have applied the step.
StepLayout lay_out(const Forward& step, const SlotTable& slots);

}  // namespace weft
