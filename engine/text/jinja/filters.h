// Jinja's filters and tests, with transformers' `tojson`.
#pragma once

#include <string_view>

#include "weft/engine/text/jinja/builtin.h"

namespace weft::jinja {

// Null for a name that is not supported.
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);

// The part of find_filter that works on whole collections.
Builtin find_collection_filter(std::string_view name);

}  // namespace weft::jinja
