#include "weft/server/frontend/answer_plan.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "weft/server/frontend/tools.h"

namespace weft {
namespace {

using Start = ReasoningParser::Start;

bool leaves_open(std::string_view text, const ThinkTags& tags) {
  const std::size_t begin = text.rfind(tags.begin);
  return begin != text.npos && text.find(tags.end, begin) == text.npos;
}

// Nothing if the prompt is past the reasoning. A tag in an earlier message does not count.
std::optional<Start> start_of_reasoning(const Chat& chat, std::string_view prompt,
                                        const ThinkTags& tags) {
  prompt = without_last_blanks(prompt);
  if (prompt.ends_with(tags.begin)) return Start::kAfterTag;
  if (prompt.ends_with(tags.end)) return std::nullopt;
  if (!chat.continue_final_message) return Start::kBeforeTag;
  const bool is_inside =
      leaves_open(prompt, tags) && leaves_open(parse_json(chat.messages_json).back().dump(), tags);
  return is_inside ? std::optional(Start::kInsideReasoning) : std::nullopt;
}

GrammarSpec::ToolCalls grammar_of(const std::vector<const Tool*>& tools, bool all_strict,
                                  bool several, const CallForm::Spelling& spelling) {
  GrammarSpec::ToolCalls calls{.prefix = std::string(spelling.prefix),
                               .separator = std::string(spelling.separator),
                               .suffix = std::string(spelling.suffix),
                               .several = several};
  for (const Tool* tool : tools) {
    calls.tools.push_back(
        {.name = tool->name,
         .begin = fmt::format("{}{}{}", spelling.before_name, tool->name, spelling.after_name),
         .schema_json = all_strict || tool->strict ? arguments_schema(*tool) : "",
         .end = std::string(spelling.end)});
  }
  return calls;
}

void plan_calls(const Chat& chat, const ChatFormat& format, AnswerPlan& plan) {
  const std::vector<const Tool*> tools = callable_tools(chat);
  if (tools.empty()) return;
  const bool several = chat.tool_choice.parallel_calls && format.takes_parallel_calls;
  CallParser::Names names;
  for (const Tool* tool : tools) names.insert(tool->name);
  const bool is_required = chat.tool_choice.mode == ToolChoice::Mode::kRequired;
  plan.parser.expect_calls(*format.calls, std::move(names),
                           {.several = several, .only_calls = is_required});

  const bool is_text_free = !is_required && !plan.grammar;
  if (is_text_free && std::ranges::none_of(tools, &Tool::strict)) return;
  if (is_required || is_text_free) plan.grammar.emplace();
  plan.grammar->tool_calls = grammar_of(tools, is_required, several, format.calls->spelling);
  if (is_text_free) plan.grammar->tool_calls->end_of_text = format.calls->marker;
}

bool has_free_text(const GrammarSpec& grammar) {
  return grammar.tool_calls && !grammar.tool_calls->end_of_text.empty();
}

void plan_reasoning(const Chat& chat, std::string_view prompt, const ChatFormat& format,
                    AnswerPlan& plan) {
  const ThinkTags& tags = *format.reasoning;
  const std::optional<Start> start = start_of_reasoning(chat, prompt, tags);
  if (!start) return;
  const bool is_in_grammar =
      plan.grammar && (start != Start::kBeforeTag || format.is_known_to_reason);
  if (is_in_grammar || !plan.grammar || has_free_text(*plan.grammar)) {
    plan.parser.expect_reasoning(tags, *start);
  }
  if (!is_in_grammar) return;
  plan.grammar->reasoning = {.begin = std::string(start == Start::kBeforeTag ? tags.begin : ""),
                             .end = std::string(tags.end)};
}

}  // namespace

AnswerPlan plan_answer(const Prompt& prompt, const EncodedPrompt& encoded,
                       const std::optional<GrammarSpec>& asked, const ChatFormat& format) {
  AnswerPlan plan{.parser = MessageParser(asked.has_value()), .grammar = asked};
  const Chat* chat = std::get_if<Chat>(&prompt);
  if (chat == nullptr) return plan;
  plan_calls(*chat, format, plan);
  if (format.reasoning != nullptr) plan_reasoning(*chat, *encoded.text, format, plan);
  return plan;
}

}  // namespace weft
