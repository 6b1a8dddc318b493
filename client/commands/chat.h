// `weft chat`: a conversation, with one message on each line of the input.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>

#include "weft/client/commands/answer.h"
#include "weft/client/commands/line_reader.h"

namespace weft {

struct ChatCommandOptions {
  std::optional<std::string> quick{};  // The only message, in place of the input.
  std::optional<std::string> system_prompt{};
  std::string chat_template_kwargs{};
  AnswerOptions answer{};
};

// `out` gets only the answers, and `aside` their reasoning. If a person types the input, `aside`
// also gets the cues, and the error for a message that fails; the conversation then goes on without
// that message. Otherwise the error is thrown.
void run_chat(const Client& client, const ChatCommandOptions& options, LineReader& input,
              std::ostream& out, std::ostream& aside, bool is_typed);

}  // namespace weft
