// What Python's strings do, on UTF-8. Lengths and indices count characters.
#pragma once

#include <cstddef>
#include <string_view>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

// Removes the first character of `text`, which is not empty, and returns it.
char32_t take_char(std::string_view& text);

bool is_space(char32_t c);
bool is_letter(char32_t c);
bool is_digit(char32_t c);
bool is_upper(char32_t c);
bool is_lower(char32_t c);
bool is_printable(char32_t c);

size_t count_chars(std::string_view text, Sandbox& sandbox);
// The characters from `begin` to before `end`, as far as there are any.
std::string_view char_range(std::string_view text, size_t begin, size_t end, Sandbox& sandbox);

// Byte offsets, or npos.
size_t find_first(std::string_view text, std::string_view part, Sandbox& sandbox);
size_t find_last(std::string_view text, std::string_view part, Sandbox& sandbox);

// Without the white space at one end.
std::string_view skip_space(std::string_view text);
std::string_view drop_space(std::string_view text);

enum class Case {
  kLower,
  kUpper,
  kSentence,  // str.capitalize
  kTitle,     // str.title: upper case after all that is not a letter
  kWords,     // Jinja's title: upper case after a space, a hyphen or an opening bracket
};

Value change_case(std::string_view text, Case to, Sandbox& sandbox);

}  // namespace weft::jinja
