// Python's two kinds of format string. What they do not cover is refused by name.
#pragma once

#include <string_view>

#include "weft/engine/text/jinja/arguments.h"
#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

// `format % values`, with %s, %r, %d and %f, a width and a precision.
Value format_percents(std::string_view format, Items values, Sandbox& sandbox);

// str.format, with {}, {0} and {name}.
Value format_braces(std::string_view format, const Arguments& arguments, Sandbox& sandbox);

}  // namespace weft::jinja
