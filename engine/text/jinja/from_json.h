// JSON as a template's values. Both functions throw Error past a limit of the sandbox.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string_view>

#include "weft/engine/text/jinja/sandbox.h"

namespace weft::jinja {

// The result points into `json`. Throws std::invalid_argument for a string that is not UTF-8.
Value from_json(const nlohmann::ordered_json& json, Sandbox& sandbox);

// Nothing if `text` is not JSON.
std::optional<Value> parse_json(std::string_view text, Sandbox& sandbox);

}  // namespace weft::jinja
