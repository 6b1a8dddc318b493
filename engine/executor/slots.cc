#include "weft/engine/executor/slots.h"

#include <fmt/core.h>

#include <stdexcept>

#include "weft/kernels/core/attention.h"

namespace weft {
namespace {

void require_within(std::string_view what, std::int64_t value, std::int64_t low,
                    std::int64_t high) {
  if (value >= low && value <= high) return;
  throw std::invalid_argument(
      fmt::format("bad step: {} is {}, not from {} to {}", what, value, low, high));
}

}  // namespace

void SlotTable::apply(const Forward& step) {
  for (const auto& [slot, sampling] : step.admissions) {
    require_within("top_logprobs", sampling.top_logprobs, 0, limits_.top_logprobs);
    checked_slot(slot) = {.sampling = sampling};
  }
  std::int64_t rows = 0;
  std::vector<int> spans_of(slots_.size());
  for (const Span& span : step.spans) {
    apply(span);
    require_within("the number of spans of one slot", ++spans_of[span.slot], 1, 1);
    rows += span.size();
  }
  require_within("the number of tokens", rows, 1, limits_.rows);
}

void SlotTable::apply(const Span& span) {
  Slot& slot = checked_slot(span.slot);
  for (const TokenId token : span.tokens) {
    require_within("a token id", token, 0, limits_.vocab_size - 1);
  }
  if (span.tokens.empty() && !slot.has_last_token) {
    throw std::invalid_argument("bad step: a span continues a slot that has sampled nothing");
  }
  for (const BlockId block : span.new_blocks) {
    require_within("a block id", block, 0, limits_.kv_blocks - 1);
    slot.blocks.push_back(block);
  }
  require_within("a position", span.position, 0, limits_.positions - span.size());
  require_within("the length of a sequence", span.position + span.size(), 1,
                 std::ssize(slot.blocks) * kKvBlockTokens);
  slot.has_last_token = span.sample;
}

SlotTable::Slot& SlotTable::checked_slot(int slot) {
  require_within("a slot", slot, 0, limits_.slots - 1);
  return slots_[slot];
}

}  // namespace weft
