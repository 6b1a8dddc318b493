// Picking the next token from logits.
#pragma once

#include <cstdint>

#include "weft/kernels/core/matrix.h"

namespace weft {

struct SampleRow {
  std::uint64_t seed = 0;
  std::int32_t position = 0;  // With the seed, the only source of randomness.
  std::int32_t slot = 0;      // Where in last_tokens the token goes.
  float temperature = 0;      // Up to 1e-4 is greedy; ties go to the lowest id.
  float top_p = 1;            // Applied to what top_k leaves. The best token always stays.
  std::int32_t top_k = 0;     // 0 keeps all. Both cuts keep every token tied with the last one.
  std::int32_t top_logprobs = 0;
  std::int32_t mask = -1;  // Row of SampleTokens::masks, or -1.
};

struct ScoredToken {
  std::int32_t token = 0;
  float logprob = 0;  // Of the raw logits: before the mask, the temperature and the cuts.
};

// Equal inputs give equal outputs bit for bit, whatever the other rows are: every rank samples for
// itself and all must agree. The token is always in [0, vocab), even if logits are NaN or infinite.
struct SampleTokens {
  // float32 [shards * rows, width], as an all-gather of the vocabulary shards leaves it: the logit
  // of token t for row r is at [t / width * rows + r][t % width].
  Matrix logits;
  int rows = 0;
  int vocab = 0;                        // Columns past it are padding.
  const SampleRow* settings = nullptr;  // [rows]
  // Optional [][ceil(vocab / 32)]: bit t % 32 of word t / 32 is set if token t is allowed.
  const std::uint32_t* masks = nullptr;
  std::int32_t* last_tokens = nullptr;  // By slot.
  // [rows][1 + max_top_logprobs]: the sampled token, then the row's top_logprobs (at most vocab)
  // likeliest tokens, best first, ties by lowest id.
  ScoredToken* out = nullptr;
  int max_top_logprobs = 0;
};

inline constexpr int kMaxTopLogprobs = 1024;

void check(const SampleTokens& op);

}  // namespace weft
