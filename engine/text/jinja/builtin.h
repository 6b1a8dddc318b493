// The shape that methods, filters and tests share, and tables of them.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "weft/engine/text/jinja/arguments.h"
#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

struct Call {
  const Value& subject;
  const Arguments& arguments;
  Sandbox& sandbox;
};

using Builtin = Value (*)(const Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin run;
};

// Null if the table lacks the name.
inline Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->run;
}

}  // namespace weft::jinja
