// Parses a template's tags.
#pragma once

#include <memory>
#include <string_view>

#include "weft/engine/text/jinja/syntax.h"

namespace weft::jinja {

// Throws std::invalid_argument with the line and the cause.
std::unique_ptr<const Program> parse(std::string_view source);

}  // namespace weft::jinja
