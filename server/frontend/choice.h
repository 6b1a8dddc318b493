// Turns one choice's tokens into its text: the echoed prompt, whole characters and stop strings.
#pragma once

#include <memory>
#include <optional>

#include "weft/engine/text/stop_matcher.h"
#include "weft/engine/text/stream_decoder.h"
#include "weft/server/frontend/prompt.h"
#include "weft/server/frontend/request.h"

namespace weft {

// Copies are the further choices of the same prompt.
class ChoiceText {
 public:
  // Takes as long as the prompt is. Without a tokenizer, a choice has tokens and no text.
  ChoiceText(const EncodedPrompt& prompt, const Request& request, StopMatcher stops,
             const std::optional<Tokenizer>& tokenizer);

  // Its index is left to the caller. No output may follow a delta that has a finish.
  Delta push(JobOutput output);

 private:
  Delta take_echo(const JobOutput& first);
  std::string text_of(const JobOutput& output);
  std::string pass(std::string piece);

  std::shared_ptr<const Delta> echo_;  // Until the first output.
  std::optional<StreamDecoder> decoder_;
  StopMatcher stops_;
  std::int64_t min_tokens_;
  int tokens_ = 0;
  int characters_ = 0;  // Including those held back for a stop string.
};

}  // namespace weft
