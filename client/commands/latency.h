// The arithmetic of `weft bench latency`: from arrival times to rates.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace weft {

// A message with tokens in it.
struct Arrival {
  double seconds;  // Since the batch was sent.
  int tokens;
};

// The messages of one answer, in order. Never empty.
using Arrivals = std::vector<Arrival>;

struct BatchRates {
  // Until every request has its first token.
  double first_token_seconds = 0;
  double prefill_tokens_per_second = 0;
  // Of the tokens that arrive after that moment, if any do. Earlier ones shared their steps with
  // prompts, and are left out.
  std::optional<double> decode_tokens_per_second{};
};

BatchRates batch_rates(std::span<const Arrivals> answers, int tokens_per_prompt);

struct Spread {
  double median;
  double min;
  double max;
};

// Nothing for no samples.
std::optional<Spread> spread_of(std::vector<double> samples);

}  // namespace weft
