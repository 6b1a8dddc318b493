#include "weft/server/frontend/validate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

namespace weft {
namespace {

// Sampling is greedy in effect below this, and dividing logits by less could overflow.
constexpr float kMinTemperature = 1e-6F;

template <typename... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) throw std::invalid_argument(fmt::format(message, std::forward<Args>(args)...));
}

std::uint64_t random_seed() {
  thread_local std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

SamplingParams sampling_of(const Request& request, const ServedModel& model) {
  const float temperature = request.temperature.value_or(model.defaults.temperature.value_or(1));
  const int top_k = request.top_k.value_or(model.defaults.top_k.value_or(0));
  const float top_p = request.top_p.value_or(model.defaults.top_p.value_or(1));
  const int logprobs = request.logprobs.value_or(0);
  const int max_logprobs = std::min(model.max_logprobs, model.vocab_size);
  require(std::isfinite(temperature) && temperature >= 0,
          "temperature is {}, but must be a finite number, 0 or more", temperature);
  require(top_k >= -1, "top_k is {}, but must be positive, or 0 or -1 to keep all tokens", top_k);
  require(top_p > 0 && top_p <= 1, "top_p is {}, but must be above 0 and at most 1", top_p);
  require(logprobs >= 0 && logprobs <= max_logprobs,
          "logprobs is {}, but must be from 0 to {} (--max-logprobs)", logprobs, max_logprobs);
  return {.temperature = temperature < kMinTemperature ? 0 : temperature,
          .top_k = top_k < 0 || top_k >= model.vocab_size ? 0 : top_k,
          .top_p = top_p,
          .seed = request.seed ? *request.seed : random_seed(),
          .top_logprobs = logprobs};
}

std::vector<TokenId> stop_tokens_of(const Request& request, const ServedModel& model) {
  require(std::ssize(request.stop_token_ids) <= model.vocab_size,
          "stop_token_ids has more entries than the vocabulary's {}", model.vocab_size);
  std::vector<TokenId> tokens = checked_token_ids(request.stop_token_ids, "stop_token_ids", model);
  if (!request.ignore_eos) {
    const std::vector<TokenId>& eos = model.defaults.eos_token_ids;
    tokens.insert(tokens.end(), eos.begin(), eos.end());
  }
  return tokens;
}

void check_stop_strings(const Request& request, const ServedModel& model) {
  if (request.stop.empty()) return;
  tokenizer_of(model);
  require(request.stop.size() <= kMaxStopStrings, "stop has {} strings, more than the limit of {}",
          request.stop.size(), kMaxStopStrings);
  for (const std::string& stop : request.stop) {
    require(stop.size() <= kMaxStopStringBytes,
            "a stop string has {} bytes, more than the limit of {}", stop.size(),
            kMaxStopStringBytes);
  }
}

std::vector<TokenId> prompt_of(const Request& request, const ServedModel& model) {
  std::vector<TokenId> prompt;
  if (const auto* text = std::get_if<std::string>(&request.prompt)) {
    const auto ids = tokenizer_of(model).encode_within(model.max_model_len - 1, *text);
    if (!ids) {
      throw std::invalid_argument(
          fmt::format("the prompt is too long: its {0} bytes make {1} tokens or more, which leave "
                      "no room for an answer in --max-model-len {1}",
                      text->size(), model.max_model_len));
    }
    // A tokenizer may have more tokens than its model, so its ids are checked too.
    prompt =
        checked_token_ids(std::vector<std::int64_t>(ids->begin(), ids->end()), "prompt", model);
  } else {
    prompt = checked_token_ids(std::get<1>(request.prompt), "prompt", model);
  }
  require(!prompt.empty(), "the prompt is empty; it needs at least one token");
  require(std::ssize(prompt) < model.max_model_len,
          "the prompt is too long: its {} tokens leave no room for an answer in --max-model-len {}",
          prompt.size(), model.max_model_len);
  return prompt;
}

}  // namespace

const Tokenizer& tokenizer_of(const ServedModel& model) {
  require(model.tokenizer.has_value(),
          "{} has no tokenizer.json, so it takes token ids and no text", model.name);
  return *model.tokenizer;
}

std::vector<TokenId> checked_token_ids(std::span<const std::int64_t> ids, std::string_view field,
                                       const ServedModel& model) {
  for (const std::int64_t id : ids) {
    require(id >= 0 && id < model.vocab_size,
            "token id {} in {} is out of range: the vocabulary has {} tokens", id, field,
            model.vocab_size);
  }
  return {ids.begin(), ids.end()};
}

Job make_job(JobId id, const Request& request, const ServedModel& model) {
  Job job{.id = id,
          .sampling = sampling_of(request, model),
          .max_tokens = request.max_tokens.value_or(model.max_model_len),
          .stop_tokens = stop_tokens_of(request, model)};
  require(job.max_tokens >= 1, "max_tokens is {}, but must be at least 1", job.max_tokens);
  check_stop_strings(request, model);
  job.prompt = prompt_of(request, model);  // Last, since it is the costly part.
  return job;
}

}  // namespace weft
