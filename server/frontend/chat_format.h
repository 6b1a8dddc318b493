// How the served model writes tool calls and reasoning, as its template shows or the flags say.
#pragma once

#include <string>

#include "weft/engine/answer/forms.h"
#include "weft/engine/text/chat_template.h"
#include "weft/engine/text/vocabulary.h"

namespace weft {

struct ChatFormatOptions {
  std::string tool_call_parser = "auto";  // Or the name of a CallForm.
  std::string reasoning_parser = "auto";  // Or "none", or the name of ThinkTags.
  std::string default_template_kwargs{};  // A JSON object, or empty.
};

struct ChatFormat {
  bool shows_tools = false;
  const CallForm* calls = nullptr;  // Null if unknown, and unless the template shows tools.
  bool takes_parallel_calls = true;
  const ThinkTags* reasoning = nullptr;
  // By the flag, or since the first tag is a token. Another model may never close what it opens.
  bool is_known_to_reason = false;
  std::string default_template_kwargs{};
};

// Throws std::invalid_argument for default_template_kwargs that no request could have.
void check_options(const ChatFormatOptions& options);

ChatFormat detect_chat_format(const ChatTemplate& chat_template, const Vocabulary& vocabulary,
                              const ChatFormatOptions& options);

}  // namespace weft
