#include "weft/server/frontend/choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "weft/engine/text/vocabulary.h"
#include "weft/server/frontend/tools.h"

namespace weft {
namespace {

int characters_in(std::string_view text) {
  constexpr int kContinuation = 0b10;
  return static_cast<int>(
      std::ranges::count_if(text, [](unsigned char byte) { return byte >> 6 != kContinuation; }));
}

// Ids come back decoded, special tokens too. A text comes back as it was sent, so a special token
// that the tokenizer added, such as BOS, takes no room in it.
Delta echo_of(const EncodedPrompt& prompt, const std::optional<Tokenizer>& tokenizer) {
  Delta echo;
  echo.tokens.reserve(prompt.tokens.size());
  for (const TokenId id : prompt.tokens) echo.tokens.push_back({.id = id});
  if (!tokenizer) return echo;

  StreamDecoder decoder(*tokenizer, {}, {.skip_special_tokens = false});
  const auto was_added = [&](TokenId id) {
    const Vocabulary::Token* token = tokenizer->vocabulary().find(id);
    if (!prompt.text || token == nullptr || !token->special) return false;
    const bool at_edge = echo.text.empty() || echo.text.size() >= prompt.text->size();
    const std::size_t done = std::min(echo.text.size(), prompt.text->size());
    return at_edge && prompt.text->compare(done, token->bytes.size(), token->bytes) != 0;
  };
  int characters = 0;
  for (AnswerToken& token : echo.tokens) {
    token.text_offset = characters;
    if (was_added(token.id)) continue;
    const std::string piece = decoder.push(token.id);
    characters += characters_in(piece);
    echo.text += piece;
  }
  // A character that the ids leave open is the answer's to finish.
  if (prompt.text) echo.text = *prompt.text;
  // A normalizer may have changed the text's length.
  const int length = characters_in(echo.text);
  for (AnswerToken& token : echo.tokens) token.text_offset = std::min(token.text_offset, length);
  return echo;
}

}  // namespace

ChoiceText::ChoiceText(const EncodedPrompt& prompt, const Request& request, StopMatcher stops,
                       MessageParser parser, std::uint64_t seed,
                       const std::optional<Tokenizer>& tokenizer)
    : parser_(std::move(parser)),
      stops_(std::move(stops)),
      min_tokens_(request.min_tokens),
      id_seed_(prompt.text ? seed ^ std::hash<std::string>()(*prompt.text) : seed) {
  if (tokenizer) {
    vocabulary_ = &tokenizer->vocabulary();
    decoder_.emplace(*tokenizer, prompt.tokens);
  }
  if (request.echo) {
    echo_ = std::make_shared<Delta>(echo_of(prompt, tokenizer));
    characters_ = characters_in(echo_->text);
  }
}

Delta ChoiceText::push(JobOutput output) {
  Delta delta = echo_ ? take_echo(output) : Delta{};
  if (output.token) {
    ++tokens_;
    const TokenLogprob chosen = output.token->chosen;
    delta.tokens.push_back({.id = chosen.token,
                            .logprob = chosen.logprob,
                            .top = std::move(output.token->top),
                            .text_offset = characters_});
    if (decoder_) read(output, delta);
  } else if (decoder_) {
    delta.text += decoder_->finish();
  }
  delta.finish = stops_.stopped() || parser_.has_ended() ? FinishReason::kStop : output.finish;
  delta.awaits_results = delta.finish == FinishReason::kStop && parser_.has_whole_calls();
  return delta;
}

Delta ChoiceText::take_echo(const JobOutput& first) {
  Delta echo = *std::exchange(echo_, nullptr);
  if (!first.prompt_logprobs) return echo;
  for (std::size_t next = 1; const SampledToken& scored : *first.prompt_logprobs) {
    AnswerToken& token = echo.tokens[next++];
    token.logprob = scored.chosen.logprob;
    token.top = scored.top;
  }
  return echo;
}

std::string ChoiceText::decode(const JobOutput& output) {
  std::string piece;
  if (output.finish != FinishReason::kStop) {
    const TokenId id = output.token->chosen.token;
    const Vocabulary::Token* token = vocabulary_->find(id);
    const bool is_marker = token != nullptr && token->special && parser_.is_marker(token->bytes);
    piece = is_marker ? decoder_->finish() + token->bytes : decoder_->push(id);
  }
  if (output.finish) piece += decoder_->finish();
  return piece;
}

void ChoiceText::read(const JobOutput& output, Delta& delta) {
  const bool was_reasoning = parser_.is_reasoning();
  auto [reasoning, text, calls, cut_call] = parser_.push(decode(output), output.finish.has_value());
  if (was_reasoning || parser_.is_reasoning()) ++reasoning_tokens_;
  delta.reasoning = std::move(reasoning);

  // A stop string in a call that max_tokens cut off must not make that look like the answer's end.
  if (output.finish != FinishReason::kLength) text += std::exchange(cut_call, {});
  characters_ += characters_in(text);
  delta.text += tokens_ <= min_tokens_ ? text : stops_.push(text);
  if (output.finish || parser_.has_ended()) delta.text += stops_.finish();
  if (!stops_.stopped()) delta.text += cut_call;

  delta.calls = std::move(calls);
  for (ToolCall& call : delta.calls) {
    if (call.name.empty()) continue;
    call.id = call_id_from(fmt::format("{} {} {}", id_seed_, output.choice, call.index));
  }
}

}  // namespace weft
