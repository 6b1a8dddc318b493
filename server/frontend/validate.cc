#include "weft/server/frontend/validate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "weft/engine/text/utf8.h"
#include "weft/engine/text/vocabulary.h"
#include "weft/kernels/core/sampler.h"
#include "weft/server/frontend/limits.h"

namespace weft {
namespace {

// Past this and its inverse, a penalty decides by itself, and logits could overflow.
constexpr double kMaxRepetitionPenalty = 1e6;
constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr double kSmallestFloat = std::numeric_limits<float>::min();

// Also refuses NaN.
float within(std::string_view field, double value, double low, double high) {
  require_of(field, value >= low && value <= high, "{} is {:g}, but must be from {:g} to {:g}",
             field, value, low, high);
  return static_cast<float>(value);
}

float temperature_of(double value) {
  require_of("temperature", std::isfinite(value) && value >= 0,
             "temperature is {:g}, but must be a finite number, 0 or more", value);
  return value <= sampler::kGreedyTemperature ? 0
                                              : static_cast<float>(std::min(value, kLargestFloat));
}

int top_k_of(std::int64_t value, const ServedModel& model) {
  require_of("top_k", value >= -1,
             "top_k is {}, but must be positive, or 0 or -1 to keep all tokens", value);
  return value < 0 || value >= model.vocab_size ? 0 : static_cast<int>(value);
}

float top_p_of(double value) {
  require_of("top_p", value > 0 && value <= 1, "top_p is {:g}, but must be above 0 and at most 1",
             value);
  return static_cast<float>(std::max(value, kSmallestFloat));
}

float repetition_penalty_of(double value) {
  require_of("repetition_penalty", std::isfinite(value) && value > 0,
             "repetition_penalty is {:g}, but must be a finite number above 0", value);
  return static_cast<float>(std::clamp(value, 1 / kMaxRepetitionPenalty, kMaxRepetitionPenalty));
}

int alternatives_of(std::int64_t value, const ServedModel& model) {
  const int most = std::min(model.max_logprobs, model.vocab_size);
  require_of("logprobs", value >= 0 && value <= most,
             "logprobs is {}, but must be from 0 to {} (--max-logprobs)", value, most);
  return static_cast<int>(value);
}

std::vector<TokenBias> biases_of(const Request& request, const ServedModel& model) {
  require_of("logit_bias", request.logit_bias.size() <= kMaxLogitBiases,
             "logit_bias has {} entries, more than the limit of {}", request.logit_bias.size(),
             kMaxLogitBiases);
  std::vector<TokenBias> biases;
  biases.reserve(request.logit_bias.size());
  for (const auto& [id, bias] : request.logit_bias) {
    biases.push_back({checked_token_ids({&id, 1}, "logit_bias", model).front(),
                      within("logit_bias", bias, -kMaxLogitBias, kMaxLogitBias)});
  }
  std::ranges::sort(biases, {}, &TokenBias::token);
  const auto twice = std::ranges::adjacent_find(biases, {}, &TokenBias::token);
  if (twice != biases.end()) {
    throw InvalidField("logit_bias", fmt::format("logit_bias has token id {} twice", twice->token));
  }
  return biases;
}

SamplingParams sampling_of(const Request& request, const ServedModel& model) {
  const GenerationDefaults& defaults = model.defaults;
  return {
      .temperature = temperature_of(request.temperature.value_or(defaults.temperature.value_or(1))),
      .top_k = top_k_of(request.top_k.value_or(defaults.top_k.value_or(0)), model),
      .top_p = top_p_of(request.top_p.value_or(defaults.top_p.value_or(1))),
      .top_logprobs = alternatives_of(request.logprobs.value_or(0), model),
      .min_p = within("min_p", request.min_p.value_or(defaults.min_p.value_or(0)), 0, 1),
      .presence_penalty =
          within("presence_penalty", request.presence_penalty, -kMaxPenalty, kMaxPenalty),
      .frequency_penalty =
          within("frequency_penalty", request.frequency_penalty, -kMaxPenalty, kMaxPenalty),
      .repetition_penalty = repetition_penalty_of(
          request.repetition_penalty.value_or(defaults.repetition_penalty.value_or(1))),
      .logit_bias = biases_of(request, model)};
}

std::vector<TokenId> stop_tokens_of(const Request& request, const ServedModel& model) {
  require_of("stop_token_ids", std::ssize(request.stop_token_ids) <= model.vocab_size,
             "stop_token_ids has more entries than the vocabulary's {}", model.vocab_size);
  std::vector<TokenId> tokens = checked_token_ids(request.stop_token_ids, "stop_token_ids", model);
  for (const TokenId eos : model.defaults.eos_token_ids) {
    if (!request.ignore_eos && eos < model.vocab_size) tokens.push_back(eos);
  }
  // A special token adds no text, so as a string it would never be found.
  for (const std::string& stop : request.stop) {
    const auto ids = model.tokenizer->encode_within(1, stop, {.add_special_tokens = false});
    const auto* token =
        ids && !ids->empty() ? model.tokenizer->vocabulary().find(ids->front()) : nullptr;
    if (token != nullptr && token->special && ids->front() < model.vocab_size) {
      tokens.push_back(ids->front());
    }
  }
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  require_of("min_tokens", request.min_tokens == 0 || std::ssize(tokens) < model.vocab_size,
             "min_tokens leaves no token to sample, since every token is in stop_token_ids");
  return tokens;
}

void check_stop_strings(const Request& request, const ServedModel& model) {
  if (request.stop.empty()) return;
  tokenizer_for("stop", model);
  require_of("stop", request.stop.size() <= kMaxStopStrings,
             "stop has {} strings, more than the limit of {}", request.stop.size(),
             kMaxStopStrings);
  for (const std::string& stop : request.stop) {
    require_of("stop", !stop.empty(), "a stop string is empty");
    require_of("stop", stop.size() <= kMaxStopStringBytes,
               "a stop string has {} bytes, more than the limit of {}", stop.size(),
               kMaxStopStringBytes);
    require_utf8(stop, "a stop string");
  }
}

}  // namespace

std::uint64_t random_bits() {
  thread_local std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

const Tokenizer& tokenizer_for(std::string_view field, const ServedModel& model) {
  require_of(field, model.tokenizer.has_value(),
             "{} has no tokenizer.json, so it takes token ids and no text", model.name);
  return *model.tokenizer;
}

std::vector<TokenId> checked_token_ids(std::span<const std::int64_t> ids, std::string_view field,
                                       const ServedModel& model) {
  for (const std::int64_t id : ids) {
    require_of(field, id >= 0 && id < model.vocab_size,
               "token id {} in {} is out of range: the vocabulary has {} tokens", id, field,
               model.vocab_size);
  }
  return {ids.begin(), ids.end()};
}

int checked_choices(const Request& request) {
  const std::int64_t prompts = std::ssize(request.prompts);
  require_of("prompt", prompts >= 1, "the list of prompts is empty");
  require_of("prompt", prompts <= kMaxPrompts, "there are {} prompts, more than the limit of {}",
             prompts, kMaxPrompts);
  require_of("n", request.n >= 1 && request.n <= kMaxChoicesPerPrompt,
             "n is {}, but must be from 1 to {}", request.n, kMaxChoicesPerPrompt);
  require_of("n", prompts * request.n <= kMaxChoices,
             "{} prompts with n of {} make more choices than the limit of {}", prompts, request.n,
             kMaxChoices);
  return static_cast<int>(prompts * request.n);
}

Job job_settings(const Request& request, const ServedModel& model) {
  const std::int64_t max_tokens =
      request.max_tokens.value_or(std::numeric_limits<std::int64_t>::max());
  require_of("max_tokens", max_tokens >= (request.echo ? 0 : 1),
             "max_tokens is {}, but must be at least 1, or 0 with echo", max_tokens);
  require_of("min_tokens", request.min_tokens >= 0 && request.min_tokens <= max_tokens,
             "min_tokens is {}, but must be from 0 to max_tokens", request.min_tokens);
  require_of("cache_salt", request.cache_salt.size() <= kMaxCacheSaltBytes,
             "cache_salt has {} bytes, more than the limit of {}", request.cache_salt.size(),
             kMaxCacheSaltBytes);
  check_stop_strings(request, model);

  const auto within_model = [&](std::int64_t tokens) {
    return static_cast<int>(std::min<std::int64_t>(tokens, model.max_model_len));
  };
  Job job{.sampling = sampling_of(request, model),
          .max_tokens = within_model(max_tokens),
          .stop_tokens = stop_tokens_of(request, model),
          .min_tokens = within_model(request.min_tokens),
          .choices = static_cast<int>(request.n),
          .cache_salt = request.cache_salt};
  if (request.echo && request.logprobs) job.prompt_logprobs = job.sampling.top_logprobs;
  return job;
}

}  // namespace weft
