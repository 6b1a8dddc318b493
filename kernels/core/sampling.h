// Picking the next token from logits.
#pragma once

#include <cstdint>

#include "weft/kernels/core/matrix.h"

namespace weft {

inline constexpr int kMaxBiases = 1024;

// What one sequence has to do with one token.
struct TokenRecord {
  static constexpr std::uint32_t kMaxCount = (1 << 19) - 1;

  std::uint32_t count : 19 = 0;  // In the output. It stops at kMaxCount.
  std::uint32_t in_prompt : 1 = 0;
  std::uint32_t stops : 1 = 0;
  std::uint32_t bias : 11 = 0;  // 1 + the place among the slot's biases, or 0 for none.

  constexpr void count_once() { count += count < kMaxCount; }
  bool operator==(const TokenRecord&) const = default;
};

struct SlotRecords {
  TokenRecord* records = nullptr;  // [slots][vocab]
  float* biases = nullptr;         // [slots][kMaxBiases]
};

// Replaces all records of some slots, which differ. Tokens without an entry get empty records.
struct WriteRecords {
  struct Entry {
    std::int32_t token = 0;  // At most once for a slot.
    TokenRecord record{};
    float bias = 0;  // If the record has one.
  };
  struct Slot {
    std::int32_t slot = 0;
    Range entries{};
  };

  const Slot* slots = nullptr;  // [count]
  int count = 0;
  const Entry* entries = nullptr;
  int vocab = 0;
  SlotRecords out{};
};

// A logit x becomes y = x + bias. For a token in the prompt or the output, y is then divided by
// `repetition` if positive, or else multiplied. For one in the output, `presence` and `frequency`
// times its count are then subtracted.
struct Penalties {
  float repetition = 1;
  float presence = 0;
  float frequency = 0;
  bool masks_stops = false;
};

struct SampleRow {
  std::uint64_t seed = 0;
  std::int32_t position = 0;  // With the seed, the only source of randomness.
  std::int32_t slot = 0;      // Where in last_tokens the token goes.
  float temperature = 0;      // Up to 1e-4 is greedy; ties go to the lowest id.
  float top_p = 1;            // Applied to what top_k leaves. The best token always stays.
  std::int32_t top_k = 0;     // 0 keeps all. Both cuts keep every token tied with the last one.
  std::int32_t top_logprobs = 0;
  std::int32_t mask = -1;  // Row of SampleTokens::masks, or -1.
  // Keeps the tokens at least so likely, next to the best one. Before top_k and top_p.
  float min_p = 0;
  // If not negative, this token is scored in place of a drawn one, and only `out` is written.
  std::int32_t given_token = -1;
  // Whether the slot's records and the penalties change the logits. The token is then counted.
  bool uses_records = false;
  Penalties penalties{};
};

struct ScoredToken {
  std::int32_t token = 0;
  float logprob = 0;  // Of the raw logits: before penalties, mask, temperature and cuts.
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
  SlotRecords records{};                // Optional.
  std::int32_t* last_tokens = nullptr;  // By slot.
  // [rows][1 + max_top_logprobs]: the sampled token, then the row's top_logprobs (at most vocab)
  // likeliest tokens, best first, ties by lowest id.
  ScoredToken* out = nullptr;
  int max_top_logprobs = 0;
};

inline constexpr int kMaxTopLogprobs = 1024;

// logits = cap * tanh(logits / cap), in place.
struct CapLogits {
  Matrix logits;  // float32
  float cap = 0;
};

void check(const CapLogits& op);
void check(const SampleTokens& op);
void check(const WriteRecords& op);

}  // namespace weft
