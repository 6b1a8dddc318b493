#include "weft/client/commands/chat.h"

#include <ostream>
#include <stdexcept>

#include "weft/client/client.h"

namespace weft {
namespace {

constexpr const char* kClear = "/clear";

v1::GenerateRequest opening(const ChatCommandOptions& options) {
  v1::GenerateRequest request = request_with(options.answer);
  v1::Chat& chat = *request.mutable_chat();
  chat.set_chat_template_kwargs(options.chat_template_kwargs);
  if (options.system_prompt) add_message(chat, "system", *options.system_prompt);
  return request;
}

// The conversation with the message and its answer.
v1::GenerateRequest after_turn(const Client& client, v1::GenerateRequest conversation,
                               const std::string& message, std::ostream& out, std::ostream& aside) {
  add_message(*conversation.mutable_chat(), "user", message);
  const v1::Choice answer = print_answer(client, conversation, out, &aside);
  add_answer(*conversation.mutable_chat(), answer);
  return conversation;
}

}  // namespace

void run_chat(const Client& client, const ChatCommandOptions& options, LineReader& input,
              std::ostream& out, std::ostream& aside, bool is_typed) {
  v1::GenerateRequest conversation = opening(options);
  if (options.quick) {
    after_turn(client, conversation, *options.quick, out, aside);
    return;
  }
  // Before anyone types, this finds a server or a template that is missing or refuses the opening.
  v1::Chat trial = conversation.chat();
  add_message(trial, "user", "Hello");
  client.tokenize_chat(trial);

  const auto tell = [&](const std::string& text) {
    if (is_typed) aside << text << std::flush;
  };
  tell(std::string(kClear) + " starts the conversation anew, and Ctrl-D ends it.\n");
  while (true) {
    tell("> ");
    const std::optional<std::string> line = input.next();
    if (!line) return tell("\n");
    if (line->find_first_not_of(" \t") == std::string::npos) continue;
    try {
      conversation =
          *line == kClear ? opening(options) : after_turn(client, conversation, *line, out, aside);
    } catch (const std::exception& error) {
      if (!is_typed || !out) throw;
      tell(std::string("error: ") + error.what() + "\n");
    }
  }
}

}  // namespace weft
