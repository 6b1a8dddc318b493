// A stand-in for the ranks that keeps tokens in a paged cache, as they keep keys and values. Its
// next token is a hash of all that it reads back, so a wrong block or position changes the answer.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "weft/engine/step/step.h"

namespace weft::test {

inline constexpr int kFakeVocab = 50;

inline TokenId fake_next_token(std::span<const TokenId> context, std::uint64_t seed) {
  std::uint64_t hash = seed;
  for (const TokenId token : context) hash = (hash + token + 1) * 0x9E3779B97F4A7C15ULL;
  return static_cast<TokenId>((hash >> 40) % kFakeVocab);
}

// The next `count` tokens, with no cache and no batching.
inline std::vector<TokenId> fake_answer(std::vector<TokenId> context, std::uint64_t seed,
                                        int count) {
  for (int i = 0; i < count; ++i) context.push_back(fake_next_token(context, seed));
  return {context.end() - count, context.end()};
}

class FakeModel {
 public:
  FakeModel(int blocks, int block_tokens)
      : block_tokens_(block_tokens), cache_(blocks * block_tokens, -1) {}

  StepResult run(const Forward& step) {
    for (const Admission& admission : step.admissions) {
      slots_[admission.slot] = {.sampling = admission.sampling};
    }
    StepResult result{.id = step.id};
    for (const Span& span : step.spans) {
      Slot& slot = slots_.at(span.slot);
      append(span, slot);
      if (span.sample) result.tokens.push_back(sample(span.slot, slot));
    }
    return result;
  }

  const std::vector<BlockId>& blocks_of(int slot) const { return slots_.at(slot).blocks; }

 private:
  struct Slot {
    SamplingParams sampling{};
    std::vector<BlockId> blocks{};
    int length = 0;
    TokenId last_token = -1;
  };

  TokenId& cached(const Slot& slot, int position) {
    return cache_.at(slot.blocks.at(position / block_tokens_) * block_tokens_ +
                     position % block_tokens_);
  }

  void append(const Span& span, Slot& slot) {
    EXPECT_EQ(span.position, slot.length);
    slot.blocks.insert(slot.blocks.end(), span.new_blocks.begin(), span.new_blocks.end());
    if (span.tokens.empty()) cached(slot, slot.length++) = slot.last_token;
    for (const TokenId token : span.tokens) cached(slot, slot.length++) = token;
  }

  SampledToken sample(int index, Slot& slot) {
    std::vector<TokenId> context(slot.length);
    for (int i = 0; i < slot.length; ++i) context[i] = cached(slot, i);
    slot.last_token = fake_next_token(context, slot.sampling.seed);
    const TokenLogprob chosen{slot.last_token, -0.5F};
    return {index, chosen, std::vector(slot.sampling.top_logprobs, chosen)};
  }

  int block_tokens_;
  std::vector<TokenId> cache_;
  std::map<int, Slot> slots_;
};

}  // namespace weft::test
