// The functions that every template has.
#pragma once

#include <string_view>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

// dict, namespace, raise_exception, range or strftime_now; else undefined.
Value find_global(std::string_view name, Sandbox& sandbox);

}  // namespace weft::jinja
