// Turns a conversation into a prompt, as transformers' apply_chat_template does.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace weft {

// The JSON is ordered because a template prints an object's keys in the order that they came in.
struct ChatOptions {
  // Ends the prompt with the opening of the assistant's turn.
  bool add_generation_prompt = true;
  // Ends the prompt inside the last message instead. It excludes add_generation_prompt.
  bool continue_final_message = false;
  // A list of tools in OpenAI's form.
  const nlohmann::ordered_json* tools = nullptr;
  // An object of further variables for the template: a request's chat_template_kwargs.
  const nlohmann::ordered_json* variables = nullptr;
};

// Immutable, so threads may share one; copies are cheap.
class ChatTemplate {
 public:
  // Reads the checkpoint's template and special tokens. If it has no usable template, problem()
  // says why and nothing is thrown, so that the model still serves completions.
  //
  // `replacement` is --chat-template: a file's name or the template itself. If that cannot be read
  // or parsed, this throws std::runtime_error.
  explicit ChatTemplate(const std::filesystem::path& folder, std::string_view replacement = {});

  // Why render() refuses every conversation, if it does, and the way out.
  std::optional<std::string> problem() const;

  // Whether the source of a usable template has this text.
  bool mentions(std::string_view text) const;

  // `messages` is a list in OpenAI's form: objects with a `role`, and a `content` that is a string,
  // null, or a list of {"type": "text", "text": ...}. Other keys reach the template unless they
  // are null. It gets a tool call's `arguments` as an object even if they came as a string.
  //
  // The prompt spells out its special tokens, so encode it without adding any.
  //
  // Throws std::invalid_argument for a problem(), malformed messages, a template that raises an
  // exception or fails, and one that passes a limit on time, depth or memory.
  std::string render(const nlohmann::ordered_json& messages, const ChatOptions& options = {}) const;

 private:
  struct Loaded;
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace weft
