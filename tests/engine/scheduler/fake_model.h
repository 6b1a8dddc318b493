// A stand-in for the ranks that keeps tokens in a paged cache, as they keep keys and values. Like
// those, an entry depends on all tokens before it. Every entry that a span reads is checked, and
// the next token is a hash of them all.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "weft/engine/step/step.h"

namespace weft::test {

inline constexpr int kFakeVocab = 50;

inline std::uint64_t fake_hash(std::uint64_t hash, TokenId token) {
  return (hash + token + 1) * 0x9E3779B97F4A7C15ULL;
}

// Not all of the vocabulary may be banned.
inline TokenId fake_next_token(std::span<const TokenId> context, std::uint64_t seed,
                               std::span<const TokenId> banned = {}) {
  for (const TokenId token : context) seed = fake_hash(seed, token);
  auto token = static_cast<TokenId>((seed >> 40) % kFakeVocab);
  while (std::ranges::count(banned, token) > 0) token = (token + 1) % kFakeVocab;
  return token;
}

// The next `count` tokens, with no cache and no batching.
inline std::vector<TokenId> fake_answer(std::vector<TokenId> context, std::uint64_t seed,
                                        int count) {
  for (int i = 0; i < count; ++i) context.push_back(fake_next_token(context, seed));
  return {context.end() - count, context.end()};
}

// The log-probability of a prompt token, whatever it is.
inline float fake_score(std::span<const TokenId> before) {
  return -1.0F - static_cast<float>(fake_next_token(before, 0));
}

class FakeModel {
 public:
  FakeModel(int blocks, int block_tokens)
      : block_tokens_(block_tokens), device_(blocks, Block(block_tokens)) {}

  StepResult run(const Forward& step, const std::vector<TokenMask>& masks = {}) {
    const std::map<int, std::vector<TokenId>> banned = banned_by(masks);
    for (const Admission& admission : step.admissions) slots_[admission.slot] = {admission};
    StepResult result{.id = step.id};
    for (const Span& span : step.spans) {
      Slot& slot = slots_.at(span.slot);
      append(span, slot);
      if (!span.sample) continue;
      const auto masked = banned.find(span.slot);
      result.tokens.push_back(sample(slot, masked == banned.end() ? nullptr : &masked->second));
    }
    for (const Scoring& scoring : step.scorings) score(scoring, result.scores);
    for (const auto& [from, to] : step.copies) device_.at(to) = device_.at(from);
    for (const auto& [from, to] : step.swap_outs) host_[to] = device_.at(from);
    for (const auto& [from, to] : step.swap_ins) device_.at(to) = host_.at(from);
    return result;
  }

  const std::vector<BlockId>& blocks_of(int slot) const { return slots_.at(slot).blocks; }

 private:
  struct Entry {
    TokenId token = -1;
    std::uint64_t hash = 0;  // Of the tokens up to this one.
  };
  using Block = std::vector<Entry>;

  struct Slot {
    Admission admitted{};
    std::vector<BlockId> blocks{};
    std::vector<TokenId> context{};  // As its last span read it.
    TokenId last_token = -1;
  };

  Entry& entry(const Slot& slot, int position) {
    return device_.at(slot.blocks.at(position / block_tokens_))[position % block_tokens_];
  }

  void append(const Span& span, Slot& slot) {
    EXPECT_TRUE(slot.context.empty() || span.position == std::ssize(slot.context));
    slot.blocks.insert(slot.blocks.end(), span.new_blocks.begin(), span.new_blocks.end());
    slot.context.clear();
    std::uint64_t hash = 0;
    for (int position = 0; position < span.position + span.size(); ++position) {
      Entry& cached = entry(slot, position);
      if (const int row = position - span.position; row >= 0) {
        cached.token = span.tokens.empty() ? slot.last_token : span.tokens[row];
        cached.hash = fake_hash(hash, cached.token);
      }
      hash = fake_hash(hash, cached.token);
      if (cached.hash != hash) ADD_FAILURE() << "position " << position << " is another prefix's";
      slot.context.push_back(cached.token);
    }
  }

  static std::map<int, std::vector<TokenId>> banned_by(const std::vector<TokenMask>& masks) {
    std::map<int, std::vector<TokenId>> banned;
    std::uint64_t bits = 0;
    for (const auto& [slot, allowed] : masks) {
      if (allowed.size() == 1) bits = std::uint64_t{1} << allowed[0];
      if (allowed.size() == 2) bits = std::uint64_t{allowed[1]} << 32 | allowed[0];
      for (TokenId token = 0; token < kFakeVocab; ++token) {
        if ((bits >> token & 1) == 0) banned[slot].push_back(token);
      }
    }
    return banned;
  }

  static SampledToken sample(Slot& slot, const std::vector<TokenId>* masked) {
    Admission& admitted = slot.admitted;
    if (admitted.sampling.repetition_penalty != 1) {
      std::vector<TokenId> counted = admitted.prompt;
      counted.insert(counted.end(), admitted.output.begin(), admitted.output.end());
      EXPECT_EQ(counted, slot.context);
    }
    if (std::ssize(slot.context) >= admitted.min_length) admitted.stop_tokens.clear();
    EXPECT_TRUE(masked == nullptr || admitted.stop_tokens.empty());
    slot.last_token = fake_next_token(slot.context, admitted.sampling.seed,
                                      masked != nullptr ? *masked : admitted.stop_tokens);
    admitted.output.push_back(slot.last_token);
    const TokenLogprob chosen{slot.last_token, -0.5F};
    return {admitted.slot, chosen, std::vector(admitted.sampling.top_logprobs, chosen)};
  }

  void score(const Scoring& scoring, std::vector<SampledToken>& scores) const {
    const std::span<const TokenId> context = slots_.at(scoring.slot).context;
    for (int length = scoring.position + 1; const TokenId token : scoring.following) {
      ASSERT_LE(length, std::ssize(context));
      const TokenLogprob scored{token, fake_score(context.first(length++))};
      scores.push_back({scoring.slot, scored, std::vector(scoring.top_logprobs, scored)});
    }
  }

  int block_tokens_;
  std::vector<Block> device_;
  std::map<BlockId, Block> host_;
  std::map<int, Slot> slots_;
};

}  // namespace weft::test
