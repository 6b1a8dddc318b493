// What a rank remembers of its sequences between steps.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/step/step.h"

namespace weft {

struct StepLimits {
  int slots = 0;
  int rows = 0;
  int positions = 0;
  int vocab_size = 0;
  int kv_blocks = 0;
  int top_logprobs = 0;
  int swap_blocks = 0;
};

class SlotTable {
 public:
  struct Slot {
    SamplingParams sampling;
    int min_length = 0;
    std::vector<BlockId> blocks;
    bool has_last_token = false;
  };

  explicit SlotTable(const StepLimits& limits) : limits_(limits), slots_(limits.slots) {}

  const StepLimits& limits() const { return limits_; }
  const Slot& operator[](int slot) const { return slots_[slot]; }

  // Takes over the step's changes. Kernels trust their indices, so this is where a step that would
  // reach outside a buffer is refused, with std::invalid_argument.
  void apply(const Forward& step);

 private:
  Slot& checked_slot(int slot);
  void apply(const Admission& admission);
  void apply(const Span& span);
  void check(std::span<const TokenId> tokens) const;
  void check(const Scoring& scoring, const Span* span) const;

  StepLimits limits_;
  std::vector<Slot> slots_;
};

}  // namespace weft
