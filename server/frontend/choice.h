// Turns one choice's tokens into its text: the echoed prompt, whole characters, reasoning, tool
// calls and stop strings.
#pragma once

#include <memory>
#include <optional>

#include "weft/engine/answer/message_parser.h"
#include "weft/engine/text/stop_matcher.h"
#include "weft/engine/text/stream_decoder.h"
#include "weft/server/frontend/prompt.h"
#include "weft/server/frontend/request.h"

namespace weft {

// Copies are the further choices of the same prompt.
class ChoiceText {
 public:
  // Takes as long as the prompt is. Without a tokenizer, a choice has tokens and no text. The
  // ids of its calls follow from the prompt and `seed`.
  ChoiceText(const EncodedPrompt& prompt, const Request& request, StopMatcher stops,
             MessageParser parser, std::uint64_t seed, const std::optional<Tokenizer>& tokenizer);

  // Its index is left to the caller. No output may follow a delta that has a finish.
  Delta push(JobOutput output);

  int reasoning_tokens() const { return reasoning_tokens_; }

 private:
  Delta take_echo(const JobOutput& first);
  std::string decode(const JobOutput& output);
  void read(const JobOutput& output, Delta& delta);

  std::shared_ptr<const Delta> echo_;       // Until the first output.
  const Vocabulary* vocabulary_ = nullptr;  // The decoder keeps it.
  std::optional<StreamDecoder> decoder_;
  MessageParser parser_;
  StopMatcher stops_;
  std::int64_t min_tokens_;
  std::uint64_t id_seed_;
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int characters_ = 0;  // Including those held back for a stop string.
};

}  // namespace weft
