#include "weft/engine/executor/slots.h"

#include <utility>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/core/check.h"

namespace weft {
namespace {

constexpr Checker kStep("bad step");

void check_copies(std::span<const BlockCopy> copies, int from_blocks, int to_blocks) {
  for (const auto& [from, to] : copies) {
    kStep.within("the source of a copy", from, 0, from_blocks - 1);
    kStep.within("the target of a copy", to, 0, to_blocks - 1);
  }
}

}  // namespace

void SlotTable::apply(const Forward& step) {
  for (const Admission& admission : step.admissions) apply(admission);
  std::int64_t rows = 0;
  std::vector<const Span*> span_of(slots_.size());
  for (const Span& span : step.spans) {
    apply(span);
    kStep.that(std::exchange(span_of[span.slot], &span) == nullptr, "a slot has two spans");
    rows += span.size();
  }
  kStep.within("the number of tokens", rows, 0, limits_.rows);
  for (const Scoring& scoring : step.scorings) {
    checked_slot(scoring.slot);
    check(scoring, std::exchange(span_of[scoring.slot], nullptr));
  }
  check_copies(step.copies, limits_.kv_blocks, limits_.kv_blocks);
  check_copies(step.swap_outs, limits_.kv_blocks, limits_.swap_blocks);
  check_copies(step.swap_ins, limits_.swap_blocks, limits_.kv_blocks);
}

void SlotTable::apply(const Admission& admission) {
  const SamplingParams& sampling = admission.sampling;
  kStep.within("top_logprobs", sampling.top_logprobs, 0, limits_.top_logprobs);
  kStep.within("the number of biases", std::ssize(sampling.logit_bias), 0, kMaxLogitBiases);
  for (const TokenBias& bias : sampling.logit_bias) check({&bias.token, 1});
  check(admission.prompt);
  check(admission.output);
  check(admission.stop_tokens);
  checked_slot(admission.slot) = {.sampling = sampling, .min_length = admission.min_length};
}

void SlotTable::apply(const Span& span) {
  Slot& slot = checked_slot(span.slot);
  check(span.tokens);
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

void SlotTable::check(std::span<const TokenId> tokens) const {
  for (const TokenId token : tokens) kStep.within("a token id", token, 0, limits_.vocab_size - 1);
}

void SlotTable::check(const Scoring& scoring, const Span* span) const {
  kStep.that(span != nullptr, "a scoring needs a span of its own");
  kStep.within("the first scored position", scoring.position, span->position,
               span->position + span->size() - std::ssize(scoring.following));
  kStep.within("top_logprobs", scoring.top_logprobs, 0, limits_.top_logprobs);
  check(scoring.following);
}

SlotTable::Slot& SlotTable::checked_slot(int slot) {
  kStep.within("a slot", slot, 0, limits_.slots - 1);
  return slots_[slot];
}

}  // namespace weft
