// The methods of Python's strings, lists and dicts.
#pragma once

#include <optional>
#include <string_view>

#include "weft/engine/text/jinja/builtin.h"

namespace weft::jinja {

// Bound to `owner`. As in Jinja's immutable sandbox, a method that would change it is undefined.
std::optional<Value> find_method(const Value& owner, std::string_view name, Sandbox& sandbox);

// Null if strings have no such method.
Builtin find_string_method(std::string_view name);

}  // namespace weft::jinja
