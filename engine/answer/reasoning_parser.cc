#include "weft/engine/answer/reasoning_parser.h"

namespace weft {

// A model may repeat the tag that its prompt ends with.
ReasoningParser::ReasoningParser(const ThinkTags& tags, Start start, bool is_exact)
    : begin_(tags.begin),
      end_(tags.end),
      state_(start == Start::kInsideReasoning ? State::kText : State::kBeginTag),
      is_open_(start != Start::kBeforeTag),
      is_exact_(is_exact) {}

ReasoningParser::Parts ReasoningParser::push(std::string_view piece, bool is_last) {
  Parts parts;
  for (const char byte : piece) take(byte, parts);
  if (!is_last) return parts;
  if (state_ == State::kBeginTag) do_without_begin_tag(begin_.release(), parts);
  parts.reasoning += end_.release();
  return parts;
}

void ReasoningParser::take(char byte, Parts& parts) {
  if (state_ == State::kBeginTag) return take_begin_tag(byte, parts);
  if (state_ == State::kSpace && (is_exact_ && !is_open_ ? byte == '\n' : is_blank(byte))) return;
  state_ = State::kText;
  if (!is_open_) {
    parts.answer += byte;
  } else if (end_.take(byte, parts.reasoning)) {
    end_.release();
    is_open_ = false;
    state_ = State::kSpace;
  }
}

void ReasoningParser::take_begin_tag(char byte, Parts& parts) {
  std::string other;
  if (begin_.take(byte, other)) {
    begin_.release();
    is_open_ = true;
    state_ = State::kSpace;
  } else if (!other.empty()) {
    do_without_begin_tag(other + begin_.release(), parts);
  }
}

void ReasoningParser::do_without_begin_tag(std::string_view text, Parts& parts) {
  state_ = is_open_ ? State::kSpace : State::kText;
  for (const char byte : text) take(byte, parts);
}

}  // namespace weft
