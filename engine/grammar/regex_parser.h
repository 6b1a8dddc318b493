// Reads the regular expressions that Python and ECMAScript have in common.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "weft/engine/grammar/char_set.h"
#include "weft/engine/grammar/limits.h"

namespace weft::grammar {

struct RegexNode {
  enum class Kind : std::uint8_t {
    kChars,
    kSequence,
    kChoice,
    kRepeat,
    kStart,
    kEnd,
    kAhead,
    kNotAhead
  };

  Kind kind = Kind::kSequence;
  std::vector<RegexNode> parts{};
  // The dialects differ on classes such as \w. These match in both, and in at least one.
  CharSet sure{};
  CharSet possible{};
  int min = 0;
  int max = 0;
};

// Throws Refusal.
RegexNode parse_regex(std::string_view pattern, Effort& effort);

}  // namespace weft::grammar
