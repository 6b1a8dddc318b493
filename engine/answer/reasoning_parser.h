// Parts a growing text into the reasoning at its start and the answer after that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/engine/answer/forms.h"
#include "weft/engine/answer/scanners.h"

namespace weft {

// The tags and the white space around them are in neither part. The result does not depend on how
// the text is cut into pieces, and takes linear time.
class ReasoningParser {
 public:
  // Where the prompt ends.
  enum class Start : std::uint8_t { kBeforeTag, kAfterTag, kInsideReasoning };

  struct Parts {
    std::string reasoning{};
    std::string answer{};
  };

  // If `is_exact`, a format holds for the answer, which then loses only the newlines at its start.
  ReasoningParser(const ThinkTags& tags, Start start, bool is_exact = false);

  // The last piece also brings out what was held back.
  Parts push(std::string_view piece, bool is_last);

  bool is_reasoning() const { return is_open_; }

 private:
  enum class State : std::uint8_t { kBeginTag, kSpace, kText };

  void take(char byte, Parts& parts);
  void take_begin_tag(char byte, Parts& parts);
  void do_without_begin_tag(std::string_view text, Parts& parts);

  MarkerScanner begin_;
  MarkerScanner end_;
  State state_;
  bool is_open_;
  bool is_exact_;
};

}  // namespace weft
