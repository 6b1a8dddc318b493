#include "weft/engine/answer/message_parser.h"

#include <algorithm>
#include <utility>

namespace weft {

void MessageParser::expect_reasoning(const ThinkTags& tags, ReasoningParser::Start start) {
  reasoning_.emplace(tags, start, has_format_);
  markers_.insert(markers_.end(), {tags.begin, tags.end});
}

void MessageParser::expect_calls(const CallForm& form, CallParser::Names names,
                                 CallParser::Rules rules) {
  calls_.emplace(form, std::move(names), rules, has_format_);
  markers_.insert(markers_.end(),
                  {form.marker, form.end_marker, form.id_marker, form.arguments_marker});
}

bool MessageParser::is_marker(std::string_view token) const {
  return std::ranges::count(markers_, token) > 0;
}

MessageParser::Parts MessageParser::push(std::string piece, bool is_last) {
  Parts parts{.text = std::move(piece)};
  if (reasoning_) {
    auto [reasoning, answer] = reasoning_->push(parts.text, is_last);
    parts.reasoning = std::move(reasoning);
    parts.text = std::move(answer);
  }
  if (calls_) {
    auto [text, calls, cut_call] = calls_->push(parts.text, is_last);
    parts.text = std::move(text);
    parts.calls = std::move(calls);
    parts.cut_call = std::move(cut_call);
  }
  return parts;
}

}  // namespace weft
