// Changes JSON at random, and keeps it JSON.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::fuzz {

// Replaces, repeats, renames or drops one value. Gives nothing if `text` is not JSON.
std::optional<std::string> mutate_json(std::string_view text, unsigned seed,
                                       void (*mutate_bytes)(std::string&));

}  // namespace weft::fuzz
