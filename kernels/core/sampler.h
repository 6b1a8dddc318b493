// The sampling algorithm, written once for both devices. It never sorts the vocabulary: cuts are
// found by radix selection over integer weights, and the token by the Gumbel-max trick.
//
// A device supplies a Row, which holds one row's logits, passed through finite_logit(), and makes
// passes over them. Each `f` takes (int token, float logit).
//   void     replace(f)             Sets each logit to f.
//   TokenKey max(f)
//   float    sum(f)                 In a fixed order.
//   Bin      find_bin(f, target)    Adds up f's Votes by bin, from the highest bin down, and stops
//                                   at the bin that reaches `target`, or at bin 0.
//   void     list(floor, emit)      Calls emit(place, key) for each TokenKey >= floor, of which
//                                   there are at most kMaxTopLogprobs. The highest has place 0.
//   bool     leads()                True for one of the threads that share the row.
#pragma once

#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "weft/kernels/core/sampling.h"

#ifdef __CUDACC__
#define WEFT_ANY_DEVICE __host__ __device__
#else
#define WEFT_ANY_DEVICE
#endif

namespace weft::sampler {

// Temperatures up to this are a way of asking for the greedy token.
inline constexpr float kGreedyTemperature = 1e-4F;
// Probability 1 as a weight. Rounding moves a cut of 250,000 tokens by at most 6e-5 of the mass.
inline constexpr float kWholeMass = 0x1p31F;
inline constexpr int kBinBits = 8;
inline constexpr int kBins = 1 << kBinBits;

struct Vote {
  int bin = 0;
  std::uint32_t weight = 0;
};

struct Bin {
  int index = 0;
  std::uint32_t weight = 0;
  std::uint32_t weight_above = 0;
};

// NaN becomes the lowest value, and -0 becomes 0. That leaves -infinity to mean "masked".
WEFT_ANY_DEVICE inline float finite_logit(float logit) {
  return (logit > -FLT_MAX ? (logit < FLT_MAX ? logit : FLT_MAX) : -FLT_MAX) + 0.0F;
}

// An integer that orders as the float does.
WEFT_ANY_DEVICE inline std::uint32_t ordered(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  return bits ^ ((bits >> 31) | INT32_MIN);
}

// Orders tokens by a score, and equal scores by lowest id.
using TokenKey = std::uint64_t;

WEFT_ANY_DEVICE inline TokenKey key_of(int token, float score) {
  return TokenKey{ordered(score)} << 32 | static_cast<std::uint32_t>(~token);
}

WEFT_ANY_DEVICE inline int token_of(TokenKey key) {
  return static_cast<int>(~key);
}

WEFT_ANY_DEVICE inline float score_of(TokenKey key) {
  const auto bits = static_cast<std::int32_t>(key >> 32);
  return std::bit_cast<float>(bits ^ ((~bits >> 31) | INT32_MIN));
}

// Number `index` of the SplitMix64 sequence that starts from `state`.
WEFT_ANY_DEVICE inline std::uint64_t random_bits(std::uint64_t state, std::uint64_t index) {
  std::uint64_t bits = state + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Hashing the seed first keeps neighbouring seeds from sharing positions.
WEFT_ANY_DEVICE inline std::uint64_t noise_state(const SampleRow& settings) {
  return random_bits(random_bits(settings.seed, 0), settings.position);
}

// Winners come from the upper tail, so that is the end mapped to 0, where floats are dense.
WEFT_ANY_DEVICE inline float gumbel_noise(std::uint64_t state, int token) {
  const auto bits = static_cast<std::uint32_t>(random_bits(state, token) >> 32);
  const float uniform = (static_cast<float>(bits) + 0.5F) * 0x1p-32F;
  return -logf(-log1pf(-fminf(uniform, 1 - 0x1p-24F)));
}

WEFT_ANY_DEVICE inline const float* logit_address(const SampleTokens& op, int row, int token) {
  const int width = op.logits.cols;
  return static_cast<const float*>(op.logits.data) +
         (token / width * op.rows + row) * op.logits.stride + token % width;
}

WEFT_ANY_DEVICE inline TokenRecord* records_of(const SlotRecords& all, int slot, int vocab) {
  return all.records + std::int64_t{slot} * vocab;
}

WEFT_ANY_DEVICE inline float* biases_of(const SlotRecords& all, int slot) {
  return all.biases + std::int64_t{slot} * kMaxBiases;
}

WEFT_ANY_DEVICE inline void write_entry(const WriteRecords& op, int slot, int index) {
  const WriteRecords::Entry entry = op.entries[index];
  records_of(op.out, slot, op.vocab)[entry.token] = entry.record;
  if (entry.record.bias > 0) biases_of(op.out, slot)[entry.record.bias - 1] = entry.bias;
}

WEFT_ANY_DEVICE inline float penalized(float logit, TokenRecord record, const float* biases,
                                       const Penalties& penalties) {
  if (record.stops && penalties.masks_stops) return -INFINITY;
  if (record.bias > 0) logit += biases[record.bias - 1];
  if (record.in_prompt || record.count > 0) {
    logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
  }
  if (record.count > 0) logit -= penalties.presence + penalties.frequency * record.count;
  return finite_logit(logit);
}

// A floor that keeps the fewest highest keys whose weights reach `target`, or 0 if none do.
template <typename Row, typename KeyOf, typename WeightOf>
WEFT_ANY_DEVICE auto select_floor(Row& row, KeyOf key_for, WeightOf weight_for,
                                  std::uint32_t target) {
  using Key = decltype(key_for(0, 0.0F));
  Key floor = 0;
  for (int shift = 8 * sizeof(Key) - kBinBits; shift >= 0; shift -= kBinBits) {
    const auto vote = [&](int token, float logit) {
      const Key bin = (key_for(token, logit) ^ floor) >> shift;
      return bin < kBins ? Vote{static_cast<int>(bin), weight_for(logit)} : Vote{};
    };
    const Bin bin = row.find_bin(vote, target);
    floor |= static_cast<Key>(bin.index) << shift;
    target -= bin.weight_above;
    if (bin.weight <= target) break;
  }
  return floor;
}

template <typename Row>
WEFT_ANY_DEVICE TokenKey best_of(Row& row) {
  return row.max([](int token, float logit) { return key_of(token, logit); });
}

// `peak` is the highest logit.
template <typename Row>
WEFT_ANY_DEVICE int draw(Row& row, const SampleRow& settings, int vocab, float peak) {
  const float sharpness = 1 / settings.temperature;
  const auto scaled = [=](float logit) { return (logit - peak) * sharpness; };
  const auto by_logit = [](int, float logit) { return ordered(logit); };
  std::uint32_t floor = ordered(-FLT_MAX);
  const auto raise_floor = [&](std::uint32_t cut) { floor = cut > floor ? cut : floor; };

  if (settings.min_p > 0) {
    const float cut = peak + settings.temperature * logf(fminf(settings.min_p, 1));
    raise_floor(ordered(finite_logit(cut)));
  }
  if (settings.top_k > 0 && settings.top_k < vocab) {
    raise_floor(select_floor(row, by_logit, [](float) { return 1U; }, settings.top_k));
  }
  if (settings.top_p < 1) {
    const auto odds = [=](float logit) {
      return ordered(logit) >= floor ? expf(scaled(logit)) : 0;
    };
    const float unit = kWholeMass / row.sum([=](int, float logit) { return odds(logit); });
    const auto mass = [=](float logit) {
      return static_cast<std::uint32_t>(fmaxf(odds(logit) * unit + 0.5F, 0));
    };
    const auto target = static_cast<std::uint32_t>(fmaxf(settings.top_p * kWholeMass, 1));
    raise_floor(select_floor(row, by_logit, mass, target));
  }

  const std::uint64_t state = noise_state(settings);
  return token_of(row.max([=](int token, float logit) -> TokenKey {
    if (ordered(logit) < floor) return 0;
    return key_of(token, finite_logit(scaled(logit) + gumbel_noise(state, token)));
  }));
}

WEFT_ANY_DEVICE inline bool uses_records(const SampleTokens& op, const SampleRow& settings) {
  return settings.uses_records && op.records.records != nullptr;
}

// `best` is that of the raw logits, which this may change.
template <typename Row>
WEFT_ANY_DEVICE int choose(Row& row, const SampleTokens& op, const SampleRow& settings,
                           TokenKey best) {
  const bool recorded = uses_records(op, settings);
  if (recorded) {
    const TokenRecord* records = records_of(op.records, settings.slot, op.vocab);
    const float* biases = biases_of(op.records, settings.slot);
    row.replace([=, penalties = settings.penalties](int token, float logit) {
      return penalized(logit, records[token], biases, penalties);
    });
  }
  const bool masked = settings.mask >= 0 && op.masks != nullptr;
  if (masked) {
    const std::uint32_t* mask = op.masks + std::int64_t{settings.mask} * ceil_div(op.vocab, 32);
    row.replace([=](int token, float logit) {
      return (mask[token / 32] >> (token % 32) & 1) != 0 ? logit : -INFINITY;
    });
  }
  if (recorded || masked) best = best_of(row);

  const bool has_choice = settings.temperature > kGreedyTemperature && score_of(best) >= -FLT_MAX;
  return has_choice ? draw(row, settings, op.vocab, score_of(best)) : token_of(best);
}

// Writes all that SampleTokens produces for row `index`.
template <typename Row>
WEFT_ANY_DEVICE void sample(Row& row, const SampleTokens& op, int index) {
  const SampleRow& settings = op.settings[index];
  ScoredToken* const out = op.out + std::int64_t{index} * (1 + op.max_top_logprobs);

  const TokenKey best = best_of(row);
  const float peak = score_of(best);
  const float log_total = logf(row.sum([=](int, float logit) { return expf(logit - peak); }));
  const auto scored = [=](int token, float logit) {
    return ScoredToken{token, finite_logit(logit - peak - log_total)};
  };

  const int listed =
      settings.top_logprobs < op.max_top_logprobs ? settings.top_logprobs : op.max_top_logprobs;
  if (listed > 0) {
    const auto by_key = [](int token, float logit) { return key_of(token, logit); };
    row.list(
        select_floor(
            row, by_key, [](float) { return 1U; }, listed),
        [=](int place, TokenKey key) { out[1 + place] = scored(token_of(key), score_of(key)); });
  }

  const bool given = settings.given_token >= 0;
  const int token = given ? settings.given_token : choose(row, op, settings, best);
  if (!row.leads()) return;
  out[0] = scored(token, finite_logit(*logit_address(op, index, token)));
  if (given) return;
  op.last_tokens[settings.slot] = token;
  if (uses_records(op, settings)) {
    records_of(op.records, settings.slot, op.vocab)[token].count_once();
  }
}

}  // namespace weft::sampler
