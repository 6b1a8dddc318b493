// One step of the model, and its result, as plain values. Every rank gets the same steps in the
// same order. A step states only what changed since the last one: ranks keep each sequence's
// sampling settings, blocks and last token in a numbered slot.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/engine/step/execution.h"

namespace weft {

using TokenId = std::int32_t;
using BlockId = std::int32_t;
using StepId = std::uint64_t;

// The next step is sent before this one's tokens are known, so the device never waits for the host.
inline constexpr int kMaxStepsInFlight = 2;

struct TokenBias {
  TokenId token = 0;
  float bias = 0;

  bool operator==(const TokenBias&) const = default;
};

// The most entries of SamplingParams::logit_bias.
inline constexpr int kMaxLogitBiases = 1024;

// A logit gets its bias, then the repetition penalty, and then the other two. The temperature,
// min_p, top_k and top_p follow. Log-probabilities are those of the logits before all this.
struct SamplingParams {
  float temperature = 1;  // 0 is greedy.
  int top_k = 0;          // 0 keeps all.
  float top_p = 1;
  std::uint64_t seed = 0;
  int top_logprobs = 0;
  float min_p = 0;               // Drops tokens less likely than this share of the likeliest.
  float presence_penalty = 0;    // Subtracted for a token that is in the output.
  float frequency_penalty = 0;   // Subtracted for each time that it is.
  float repetition_penalty = 1;  // Above 0. For a token that is in the prompt or the output.
  std::vector<TokenBias> logit_bias{};  // Finite, and each token at most once.

  bool has_penalties() const {
    return presence_penalty != 0 || frequency_penalty != 0 || repetition_penalty != 1;
  }
  bool operator==(const SamplingParams&) const = default;
};

// Gives a slot to a new or resumed sequence. The slot forgets its blocks and its last token.
struct Admission {
  int slot = 0;
  SamplingParams sampling{};
  // The tokens so far, if a penalty counts them. The slot adds those that it samples.
  std::vector<TokenId> prompt{};
  std::vector<TokenId> output{};
  std::vector<TokenId> stop_tokens{};  // Not sampled while the sequence is shorter than min_length.
  int min_length = 0;

  std::size_t listed_tokens() const {
    return sampling.logit_bias.size() + prompt.size() + output.size() + stop_tokens.size();
  }
  bool operator==(const Admission&) const = default;
};

// What the admissions of a step list in all, unless one of them lists it alone.
inline constexpr std::size_t kMaxListedTokens = 1 << 17;

// The next tokens of one sequence. A step has at most one span per slot. Spans may share blocks
// that earlier steps have filled.
struct Span {
  int slot = 0;
  int position = 0;  // Of the first token; the cache holds all earlier ones.
  // Empty stands for one token: the one last sampled for the slot, which stays on the device.
  std::vector<TokenId> tokens{};
  std::vector<BlockId> new_blocks{};  // Appended to the slot's blocks.
  bool sample = false;                // Whether a token follows the span's last one.

  int size() const { return tokens.empty() ? 1 : static_cast<int>(tokens.size()); }
  bool operator==(const Span&) const = default;
};

// Asks how likely some known tokens were, by the logits of rows of the slot's span.
struct Scoring {
  int slot = 0;
  int position = 0;                  // Of the first of those rows.
  std::vector<TokenId> following{};  // For each row, the token after it.
  int top_logprobs = 0;

  bool operator==(const Scoring&) const = default;
};

struct BlockCopy {
  BlockId from = 0;
  BlockId to = 0;

  bool operator==(const BlockCopy&) const = default;
};

// The first half of a step: everything up to the logits.
struct Forward {
  StepId id = 0;
  std::vector<Admission> admissions{};
  std::vector<Span> spans{};
  std::vector<Scoring> scorings{};
  // Made after the spans have run, and all at once: no block that one writes is part of another.
  std::vector<BlockCopy> copies{};
  std::vector<BlockCopy> swap_outs{};  // To blocks of the host.
  std::vector<BlockCopy> swap_ins{};   // From them.

  bool operator==(const Forward&) const = default;
};

struct TokenMask {
  int slot = 0;
  std::vector<std::uint32_t> allowed{};  // Bit t % 32 of word t / 32; if shorter, token ids.

  bool operator==(const TokenMask&) const = default;
};

// The second half, which follows every Forward before the next one. It travels apart because a
// mask for this step depends on the token of the step before.
struct Sample {
  StepId id = 0;
  std::vector<TokenMask> masks{};  // One that is empty repeats the one before it.

  bool operator==(const Sample&) const = default;
};

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

struct SampledToken {
  int slot = 0;
  TokenLogprob chosen{};
  std::vector<TokenLogprob> top{};  // Best first.

  bool operator==(const SampledToken&) const = default;
};

struct StepResult {
  StepId id = 0;
  std::vector<SampledToken> tokens{};  // One per sampling span, in the spans' order.
  Execution execution{};
  std::vector<SampledToken> scores{};  // One per token of the scorings, in their order.

  bool operator==(const StepResult&) const = default;
};

}  // namespace weft
