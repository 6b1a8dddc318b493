// Turns a job's tokens into an answer: text, stop strings and token counts.
#pragma once

#include <memory>
#include <optional>

#include "weft/engine/text/stop_matcher.h"
#include "weft/engine/text/stream_decoder.h"
#include "weft/server/frontend/replica.h"
#include "weft/server/frontend/request.h"

namespace weft {

class Answer final : public JobListener {
 public:
  // Without a tokenizer, the answer has tokens and no text.
  Answer(const std::optional<Tokenizer>& tokenizer, std::span<const TokenId> prompt,
         std::span<const std::string> stop_strings, std::shared_ptr<AnswerSink> sink);

  bool on_output(JobOutput output) override;
  void on_abort(const std::string& cause) override;

 private:
  std::string text_of(const JobOutput& output);

  std::optional<StreamDecoder> decoder_;
  StopMatcher stops_;
  int prompt_tokens_;
  int completion_tokens_ = 0;
  std::shared_ptr<AnswerSink> sink_;  // Null once the answer has ended.
};

}  // namespace weft
