#include "weft/engine/scheduler/sequence.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

std::uint64_t bit_of(TokenId id) {
  return std::uint64_t{1} << (id & 63);
}

}  // namespace

std::uint64_t Sequence::filter_of(const std::vector<TokenId>& stop_tokens) {
  std::uint64_t filter = 0;
  for (const TokenId stop : stop_tokens) filter |= bit_of(stop);
  return filter;
}

std::vector<TokenId> Sequence::tokens(int begin, int end) const {
  const auto prompt = job->asked.prompt.begin();
  std::vector<TokenId> run;
  run.reserve(end - begin);
  run.insert(run.end(), prompt + std::min(begin, prompt_length),
             prompt + std::min(end, prompt_length));
  run.insert(run.end(), output.begin() + std::max(begin - prompt_length, 0),
             output.begin() + std::max(end - prompt_length, 0));
  return run;
}

Admission Sequence::admission() const {
  // Far apart, so that the choices of jobs with neighbouring seeds differ. The sampler hashes it.
  constexpr std::uint64_t kSeedStride = 0x9E3779B97F4A7C15;
  const Job& asked = job->asked;
  Admission admission{.sampling = asked.sampling};
  admission.sampling.seed += choice * kSeedStride;
  if (asked.sampling.repetition_penalty != 1) admission.prompt = asked.prompt;
  if (asked.sampling.has_penalties()) admission.output = output;
  if (std::ssize(output) < asked.min_tokens && !has_grammar) {
    admission.stop_tokens = asked.stop_tokens;
    admission.min_length = prompt_length + std::min(asked.min_tokens, max_length - prompt_length);
  }
  return admission;
}

JobOutput Sequence::confirm(SampledToken token) {
  const bool first = output.empty();
  const TokenId id = token.chosen.token;
  output.push_back(id);
  --unconfirmed;

  JobOutput result{.job = job_id, .choice = choice, .cached_prompt_tokens = cached_prompt_tokens};
  if (first) result.prompt_logprobs = job->scores;
  if (confirmed_length() == max_length) result.finish = FinishReason::kLength;
  if (first && job->asked.max_tokens == 0) return result;
  if ((stop_filter & bit_of(id)) != 0 && std::ranges::binary_search(job->asked.stop_tokens, id)) {
    result.finish = FinishReason::kStop;
  }
  result.token = std::move(token);
  return result;
}

}  // namespace weft
