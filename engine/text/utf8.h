// UTF-8: checking it, walking it, and making it from arbitrary bytes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace weft {

// Throws std::invalid_argument, naming `what` and the first bad byte.
void require_utf8(std::string_view text, std::string_view what);

// The first and the last character of valid UTF-8, or nothing if it is empty.
std::string_view first_char(std::string_view text);
std::string_view last_char(std::string_view text);

std::string to_utf8(char32_t code_point);

inline constexpr std::string_view kReplacementChar = "\uFFFD";

// Takes the text out of `bytes`, and leaves there a last character that more bytes may complete.
// Each maximal ill-formed sequence becomes one U+FFFD, as the Unicode standard recommends.
std::string take_text(std::string& bytes);

}  // namespace weft
