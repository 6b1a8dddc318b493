#include <algorithm>
#include <cmath>
#include <span>

#include "targets.h"
#include "weft/engine/text/stop_matcher.h"
#include "weft/server/frontend/answer_plan.h"
#include "weft/server/frontend/prompt.h"
#include "weft/server/frontend/validate.h"
#include "weft/server/http/requests.h"

namespace weft::fuzz {
namespace {

// Its tokenizer has 645 tokens, so some texts make ids that the model lacks.
const ServedModel& model() {
  static const ServedModel served{
      .name = "tiny",
      .vocab_size = 644,
      .max_model_len = 1024,
      .max_logprobs = 20,
      .defaults = {.eos_token_ids = {642}},
      .tokenizer = Tokenizer(WEFT_TEST_DATA "/tokenizers/qwen"),
      .chat_template = ChatTemplate(WEFT_TEST_DATA "/chat", WEFT_TEST_DATA "/chat/agent.jinja"),
      .chat_format = {
          .shows_tools = true, .calls = &call_forms()[1], .reasoning = think_tags().data()}};
  return served;
}

bool is_token(TokenId id) {
  return id >= 0 && id < model().vocab_size;
}

void check_settings(const Job& job) {
  const SamplingParams& sampling = job.sampling;
  demand(std::isfinite(sampling.temperature) && sampling.temperature >= 0, "a sound temperature");
  demand(sampling.top_p > 0 && sampling.top_p <= 1, "a sound top_p");
  demand(sampling.top_k >= 0 && sampling.top_k < model().vocab_size, "a sound top_k");
  demand(std::isnormal(sampling.repetition_penalty), "a sound repetition_penalty");
  demand(std::ranges::all_of(sampling.logit_bias, is_token, &TokenBias::token), "biases of tokens");
  demand(std::ranges::all_of(job.stop_tokens, is_token), "stop tokens in the vocabulary");
  demand(job.min_tokens >= 0 && job.min_tokens <= job.max_tokens &&
             job.max_tokens <= model().max_model_len,
         "lengths within the model's");
}

// In the order of Frontend::generate and Generation::prepare.
void generate(http::Dialect dialect, std::string_view body) {
  const Request request = http::read_generation(dialect, body, model()).request;
  checked_choices(request);
  const Job settings = job_settings(request, model());
  check_settings(settings);
  const StopMatcher stops(request.stop);
  const bool wants_answer = settings.max_tokens > 0;
  for (const Prompt& prompt : request.prompts) {
    const EncodedPrompt encoded = encode_prompt(prompt, wants_answer, model());
    const std::vector<TokenId>& tokens = encoded.tokens;
    demand(!tokens.empty() && std::ssize(tokens) + (wants_answer ? 1 : 0) <= model().max_model_len,
           "a prompt that fits");
    demand(std::ranges::all_of(tokens, is_token), "a prompt in the vocabulary");
    // The prompt stands in for an answer, since it can hold any text.
    plan_answer(prompt, encoded, request.grammar, model().chat_format)
        .parser.push(encoded.text.value_or(""), /*is_last=*/true);
  }
}

void tokenize(std::string_view body) {
  const TokenizeRequest request = http::read_tokenize(body, model());
  const Chat* chat = std::get_if<Chat>(&request.input);
  model().tokenizer->encode(chat ? render_chat(*chat, model())
                                 : std::get<std::string>(request.input));
}

void detokenize(std::string_view body) {
  model().tokenizer->decode(
      checked_token_ids(http::read_detokenize(body, model()), "tokens", model()));
}

}  // namespace

std::string request(std::string_view input) {
  using Refusal = std::invalid_argument;
  return outcome_of<Refusal>([&] { generate(http::Dialect::kCompletion, input); }) +
         outcome_of<Refusal>([&] { generate(http::Dialect::kChat, input); }) +
         outcome_of<Refusal>([&] { tokenize(input); }) +
         outcome_of<Refusal>([&] { detokenize(input); });
}

}  // namespace weft::fuzz
