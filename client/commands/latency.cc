#include "weft/client/commands/latency.h"

#include <algorithm>

namespace weft {

BatchRates batch_rates(std::span<const Arrivals> answers, int tokens_per_prompt) {
  double prefilled = 0;
  double finished = 0;
  for (const Arrivals& answer : answers) {
    prefilled = std::max(prefilled, answer.front().seconds);
    finished = std::max(finished, answer.back().seconds);
  }
  double decoded = 0;
  for (const Arrivals& answer : answers) {
    for (const Arrival& arrival : answer) {
      if (arrival.seconds > prefilled) decoded += arrival.tokens;
    }
  }
  const double prompt_tokens = static_cast<double>(answers.size()) * tokens_per_prompt;
  BatchRates rates{.first_token_seconds = prefilled,
                   .prefill_tokens_per_second = prompt_tokens / prefilled};
  if (decoded > 0) rates.decode_tokens_per_second = decoded / (finished - prefilled);
  return rates;
}

std::optional<Spread> spread_of(std::vector<double> samples) {
  if (samples.empty()) return std::nullopt;
  std::ranges::sort(samples);
  const size_t count = samples.size();
  return Spread{.median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                .min = samples.front(),
                .max = samples.back()};
}

}  // namespace weft
