// Values as text: Python's str(), repr() and json.dumps().
#pragma once

#include <optional>
#include <string_view>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

void print(const Value& value, TextBuilder& out);
void print_repr(const Value& value, TextBuilder& out);
std::string_view to_text(const Value& value, Sandbox& sandbox);

// As markup. What is markup already stays as it is.
Value escape_html(const Value& value, Sandbox& sandbox);

struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<std::string_view> indent{};
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
  bool sort_keys = false;
};

Value to_json(const Value& value, const JsonStyle& style, Sandbox& sandbox);

}  // namespace weft::jinja
