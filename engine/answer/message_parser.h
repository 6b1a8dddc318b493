// Parts a growing text into the fields of an assistant's message.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/engine/answer/call_parser.h"
#include "weft/engine/answer/reasoning_parser.h"

namespace weft {

// Calls are looked for only after the reasoning. With neither parser, all is text.
class MessageParser {
 public:
  struct Parts {
    std::string reasoning{};
    std::string text{};
    std::vector<ToolCall> calls{};  // Without ids.
    std::string cut_call{};         // Goes after the text. See CallParser.
  };

  MessageParser() = default;
  // `has_format` says that a grammar holds for the text, which must then come through as it is.
  explicit MessageParser(bool has_format) : has_format_(has_format) {}

  void expect_reasoning(const ThinkTags& tags, ReasoningParser::Start start);
  void expect_calls(const CallForm& form, CallParser::Names names, CallParser::Rules rules);

  // Whether a special token of this spelling must be pushed, although a text leaves those out.
  bool is_marker(std::string_view token) const;

  // The last piece also brings out what was held back.
  Parts push(std::string piece, bool is_last);

  bool is_reasoning() const { return reasoning_ && reasoning_->is_reasoning(); }
  // Whether the one call that is allowed has come.
  bool has_ended() const { return calls_ && calls_->has_ended(); }
  bool has_whole_calls() const { return calls_ && calls_->has_whole_calls(); }

 private:
  bool has_format_ = false;
  std::optional<ReasoningParser> reasoning_;
  std::optional<CallParser> calls_;
  std::vector<std::string_view> markers_;
};

}  // namespace weft
