#include "weft/engine/executor/slots.h"

#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

constexpr Checker kStep("bad step");

}  // namespace

void SlotTable::apply(const Forward& step) {
  for (const auto& [slot, sampling] : step.admissions) {
    kStep.within("top_logprobs", sampling.top_logprobs, 0, limits_.top_logprobs);
    checked_slot(slot) = {.sampling = sampling};
  }
  std::int64_t rows = 0;
  std::vector<int> spans_of(slots_.size());
  for (const Span& span : step.spans) {
    apply(span);
    kStep.within("the number of spans of one slot", ++spans_of[span.slot], 1, 1);
    rows += span.size();
  }
  kStep.within("the number of tokens", rows, 1, limits_.rows);
}

void SlotTable::apply(const Span& span) {
  Slot& slot = checked_slot(span.slot);
  for (const TokenId token : span.tokens) {
    kStep.within("a token id", token, 0, limits_.vocab_size - 1);
  }
  kStep.that(!span.tokens.empty() || slot.has_last_token,
             "a span continues a slot that has sampled nothing");
  for (const BlockId block : span.new_blocks) {
    kStep.within("a block id", block, 0, limits_.kv_blocks - 1);
    slot.blocks.push_back(block);
  }
  kStep.within("a position", span.position, 0, limits_.positions - span.size());
  kStep.within("the length of a sequence", span.position + span.size(), 1,
               std::ssize(slot.blocks) * kKvBlockTokens);
  slot.has_last_token = span.sample;
}

SlotTable::Slot& SlotTable::checked_slot(int slot) {
  kStep.within("a slot", slot, 0, limits_.slots - 1);
  return slots_[slot];
}

}  // namespace weft
