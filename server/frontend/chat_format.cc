#include "weft/server/frontend/chat_format.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <stdexcept>

#include "weft/engine/answer/scanners.h"
#include "weft/server/frontend/json.h"
#include "weft/server/frontend/prompt.h"

namespace weft {
namespace {

// Its description keeps it from looking like a call of Llama's.
constexpr std::string_view kTrialTools = R"([{"type": "function", "function": {
    "name": "weft_probe", "description": "d", "parameters": {
      "type": "object", "properties": {"p": {"type": "string", "description": "d"}},
      "required": ["p"]}}}])";
constexpr std::string_view kTrialChat = R"([
    {"role": "user", "content": "a"}, {"role": "assistant", "content": "", "tool_calls": []}])";
constexpr std::string_view kTrialCall = R"({"id": "123456789", "type": "function", "function": {
    "name": "weft_probe", "arguments": {"p": "a"}}})";

// The prompt for a question and so many calls, without white space. Empty if it is refused.
std::string trial(const ChatTemplate& chat_template, int calls) {
  const Json tools = parse_json(kTrialTools);
  Json messages = parse_json(kTrialChat);
  for (int i = 0; i < calls; ++i) messages[1]["tool_calls"].push_back(parse_json(kTrialCall));
  if (calls == 0) messages.erase(1);
  try {
    std::string prompt =
        chat_template.render(messages, {.add_generation_prompt = calls == 0, .tools = &tools});
    std::erase_if(prompt, is_blank);
    return prompt;
  } catch (const std::invalid_argument&) {
    return {};
  }
}

template <typename Form, typename Condition>
const Form* first_of(std::span<const Form> forms, Condition condition) {
  const auto found = std::ranges::find_if(forms, condition);
  return found == forms.end() ? nullptr : &*found;
}

const CallForm* call_form_of(std::string_view prompt, std::string_view wanted) {
  const CallForm* shown = first_of(call_forms(), [&](const CallForm& form) {
    return (wanted == "auto" || wanted == form.name) && prompt.find(form.sign) != prompt.npos;
  });
  if (shown != nullptr) return shown;
  return first_of(call_forms(), [&](const CallForm& form) { return wanted == form.name; });
}

bool is_one_token(std::string_view text, const Vocabulary& vocabulary) {
  for (std::int32_t id = 0; id < vocabulary.size(); ++id) {
    const Vocabulary::Token* token = vocabulary.find(id);
    if (token != nullptr && token->bytes == text) return true;
  }
  return false;
}

}  // namespace

void check_options(const ChatFormatOptions& options) {
  template_variables("--default-chat-template-kwargs", options.default_template_kwargs);
}

ChatFormat detect_chat_format(const ChatTemplate& chat_template, const Vocabulary& vocabulary,
                              const ChatFormatOptions& options) {
  ChatFormat format{.shows_tools = trial(chat_template, 0).find(kProbeTool) != std::string::npos,
                    .default_template_kwargs = options.default_template_kwargs};
  if (format.shows_tools) {
    const std::string one_call = trial(chat_template, 1);
    format.calls = call_form_of(one_call, options.tool_call_parser);
    format.takes_parallel_calls = one_call.empty() || !trial(chat_template, 2).empty();
  }
  format.reasoning = first_of(think_tags(), [&](const ThinkTags& tags) {
    if (options.reasoning_parser != "auto") return options.reasoning_parser == tags.name;
    return chat_template.mentions(tags.begin) || chat_template.mentions(tags.end);
  });
  format.is_known_to_reason =
      format.reasoning != nullptr &&
      (options.reasoning_parser != "auto" || is_one_token(format.reasoning->begin, vocabulary));
  return format;
}

}  // namespace weft
