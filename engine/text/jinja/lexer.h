// Cuts a template into tokens, and trims the white space around its tags as Jinja does with
// trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::jinja {

struct Token {
  enum class Type {
    kText,
    kOutputBegin,  // {{
    kBlockBegin,   // {%
    kTagEnd,
    kName,
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kSymbol,
    kEnd,
  };

  Type type;
  std::string text;
  int line;
};

// The last token is kEnd. Throws std::invalid_argument.
std::vector<Token> tokenize(std::string_view source);

}  // namespace weft::jinja
