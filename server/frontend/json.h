// Reads JSON that a stranger wrote, and writes strings that any client can read.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace weft {

// Ordered, because a chat template prints an object's keys in the order that they came in.
using Json = nlohmann::ordered_json;

// Takes little stack, and time about linear in the text. Throws std::invalid_argument for bad
// syntax, nesting past kMaxJsonDepth, and a key that an object has twice. `name` says in the
// message what the text is.
Json parse_json(std::string_view text, std::string_view name = "the body");

// The same for the text in a request's `field`. Throws InvalidField.
Json parse_field(std::string_view field, std::string_view text, std::string_view name = {});

// A JSON string on one line. Bytes that are not UTF-8 become U+FFFD.
std::string quote(std::string_view bytes);

// The start of a client's text, for an error message.
std::string excerpt(std::string_view text);

}  // namespace weft
