// How the answer to one prompt is constrained, and how it is read.
#pragma once

#include <optional>

#include "weft/engine/answer/message_parser.h"
#include "weft/server/frontend/prompt.h"

namespace weft {

struct AnswerPlan {
  MessageParser parser{};
  std::optional<GrammarSpec> grammar{};
};

// `encoded` is what encode_prompt() made of `prompt`, and `asked` the request's own grammar.
AnswerPlan plan_answer(const Prompt& prompt, const EncodedPrompt& encoded,
                       const std::optional<GrammarSpec>& asked, const ChatFormat& format);

}  // namespace weft
