// The values of JSON Schema's `format`.
#pragma once

#include <optional>
#include <string_view>

namespace weft::grammar {

// A regex for the usual texts of the format, all of them valid. It is empty for a format that says
// nothing about a string, and absent for one that is not known.
std::optional<std::string_view> pattern_of_format(std::string_view name);

// Whether JSON Schema gives it a meaning.
bool is_standard_format(std::string_view name);

}  // namespace weft::grammar
