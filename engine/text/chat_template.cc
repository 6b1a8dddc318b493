#include "weft/engine/text/chat_template.h"

#include <fmt/core.h>

#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "weft/engine/text/chat_files.h"
#include "weft/engine/text/chat_messages.h"
#include "weft/engine/text/jinja/error.h"
#include "weft/engine/text/jinja/evaluator.h"
#include "weft/engine/text/jinja/from_json.h"
#include "weft/engine/text/jinja/parser.h"
#include "weft/engine/text/jinja/unicode.h"

namespace weft {
namespace {

using jinja::Kind;
using jinja::Sandbox;
using jinja::Value;
using Texts = std::map<std::string, std::string>;

// Marks where the message to be continued ends. Its space shows whether the template trims.
constexpr std::string_view kCutMark = "WEFT_CONTINUES_HERE ";

// One of a checkpoint's templates, or why it cannot be used.
struct Variant {
  std::unique_ptr<const jinja::Program> program{};
  std::string source{};
  ContentForms forms{};
  std::string problem{};
};

Variant unusable(std::string_view cause) {
  return {.problem =
              fmt::format("{}; start the server with --chat-template to give it one", cause)};
}

struct Inputs {
  Value messages;
  Value tools = Value::none();
  bool add_generation_prompt = false;
  jinja::Items variables{};
};

std::string run(const jinja::Program& program, const Inputs& inputs, const Texts& special_tokens,
                Sandbox& sandbox) {
  std::vector<Value> variables;
  const auto define = [&](std::string_view name, const Value& value) {
    variables.insert(variables.end(), {Value::string(name), value});
  };
  define("messages", inputs.messages);
  define("add_generation_prompt", Value::boolean(inputs.add_generation_prompt));
  if (inputs.tools.truthy()) define("tools", inputs.tools);
  variables.insert(variables.end(), inputs.variables.begin(), inputs.variables.end());
  // The caller's variables may replace these.
  define("tools", Value::none());
  define("documents", Value::none());
  for (const auto& [name, token] : special_tokens) define(name, Value::string(token));
  try {
    return jinja::render(program, variables, sandbox);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("chat template: {}", error.what()));
  }
}

// Throws std::invalid_argument.
Variant compile(std::string_view source, const Texts& special_tokens) {
  Variant variant{.program = jinja::parse(source), .source = std::string(source)};
  variant.forms = detect_content_forms([&](const Value& messages, Sandbox& sandbox) {
    return run(*variant.program, {.messages = messages}, special_tokens, sandbox);
  });
  return variant;
}

Variant compile_or_explain(std::string_view source, const Texts& special_tokens) {
  try {
    return compile(source, special_tokens);
  } catch (const std::invalid_argument& error) {
    return unusable(fmt::format("the model's chat template cannot be used ({})", error.what()));
  }
}

// Null and JSON's null are both none.
Value optional_input(const nlohmann::ordered_json* json, Kind kind, const char* complaint,
                     Sandbox& sandbox) {
  const Value value = json == nullptr ? Value::none() : from_json(*json, sandbox);
  if (value.is_given() && !value.is(kind)) throw std::invalid_argument(complaint);
  return value;
}

std::string cut_at_mark(std::string prompt) {
  const size_t mark = prompt.rfind(jinja::drop_space(kCutMark));
  if (mark == std::string::npos) {
    throw std::invalid_argument(
        "continue_final_message is set, but the chat template leaves the last message's end out");
  }
  const bool trimmed = !std::string_view(prompt).substr(mark).starts_with(kCutMark);
  prompt.resize(mark);
  if (trimmed) prompt.resize(jinja::drop_space(prompt).size());
  return prompt;
}

}  // namespace

struct ChatTemplate::Loaded {
  Texts special_tokens;
  Variant plain = unusable("the model has no chat template");
  std::optional<Variant> for_tools;
};

ChatTemplate::ChatTemplate(const std::filesystem::path& folder, std::string_view replacement) {
  const auto loaded = std::make_shared<Loaded>();
  loaded_ = loaded;
  Texts& tokens = loaded->special_tokens;
  if (!replacement.empty()) {
    tokens = read_special_tokens(folder);
    try {
      loaded->plain = compile(read_template_argument(replacement), tokens);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("cannot use --chat-template: {}", error.what()));
    }
    return;
  }
  try {
    tokens = read_special_tokens(folder);
    for (const auto& [name, source] : read_chat_templates(folder)) {
      if (name == "default") loaded->plain = compile_or_explain(source, tokens);
      if (name == "tool_use") loaded->for_tools = compile_or_explain(source, tokens);
    }
  } catch (const std::runtime_error& error) {
    loaded->plain =
        unusable(fmt::format("the model's chat template cannot be read ({})", error.what()));
  }
}

std::optional<std::string> ChatTemplate::problem() const {
  return loaded_->plain.program ? std::nullopt : std::optional(loaded_->plain.problem);
}

bool ChatTemplate::mentions(std::string_view text) const {
  const auto has = [&](const Variant& one) { return one.source.find(text) != std::string::npos; };
  return has(loaded_->plain) || (loaded_->for_tools && has(*loaded_->for_tools));
}

std::string ChatTemplate::render(const nlohmann::ordered_json& messages,
                                 const ChatOptions& options) const {
  if (options.continue_final_message && options.add_generation_prompt) {
    throw std::invalid_argument("continue_final_message needs add_generation_prompt to be false");
  }
  Sandbox sandbox;
  try {
    const Value tools = optional_input(options.tools, Kind::kList, "tools must be a list", sandbox);
    const Value variables = optional_input(options.variables, Kind::kDict,
                                           "chat_template_kwargs must be an object", sandbox);
    const Variant& variant =
        tools.truthy() && loaded_->for_tools ? *loaded_->for_tools : loaded_->plain;
    if (!variant.program) throw std::invalid_argument(variant.problem);

    const std::string_view ending = options.continue_final_message ? kCutMark : "";
    const Inputs inputs{
        .messages = adapt_messages(from_json(messages, sandbox), variant.forms, ending, sandbox),
        .tools = tools,
        .add_generation_prompt = options.add_generation_prompt,
        .variables = variables.is_given() ? variables.items() : jinja::Items()};
    std::string prompt = run(*variant.program, inputs, loaded_->special_tokens, sandbox);
    return options.continue_final_message ? cut_at_mark(std::move(prompt)) : std::move(prompt);
  } catch (const jinja::Error& error) {
    throw std::invalid_argument(fmt::format("the chat is too large: {}", error.what()));
  }
}

}  // namespace weft
