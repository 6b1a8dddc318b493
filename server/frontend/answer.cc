#include "weft/server/frontend/answer.h"

#include <utility>

namespace weft {

Answer::Answer(const std::optional<Tokenizer>& tokenizer, std::span<const TokenId> prompt,
               std::span<const std::string> stop_strings, std::shared_ptr<AnswerSink> sink)
    : stops_(stop_strings),
      prompt_tokens_(static_cast<int>(prompt.size())),
      sink_(std::move(sink)) {
  if (tokenizer) decoder_.emplace(*tokenizer, prompt);
}

bool Answer::on_output(JobOutput output) {
  if (!sink_) return false;
  ++completion_tokens_;
  Delta delta{.text = text_of(output)};
  delta.tokens.push_back(*std::move(output.token));
  const std::optional<FinishReason> reason = stops_.stopped() ? FinishReason::kStop : output.finish;
  if (reason) delta.finish = Finish{*reason, prompt_tokens_, completion_tokens_};
  sink_->on_delta(std::move(delta));
  if (reason) sink_.reset();
  return !reason;
}

void Answer::on_abort(const std::string& cause) {
  if (sink_) std::exchange(sink_, nullptr)->on_error({RequestError::Kind::kUnavailable, cause});
}

std::string Answer::text_of(const JobOutput& output) {
  if (!decoder_) return {};
  const bool is_stop_token = output.finish == FinishReason::kStop;
  std::string text = is_stop_token ? "" : stops_.push(decoder_->push(output.token->chosen.token));
  if (output.finish) {
    text += stops_.push(decoder_->finish());
    text += stops_.finish();
  }
  return text;
}

}  // namespace weft
