// Numbers of tokens, as vLLM's flags spell them.
#pragma once

#include <optional>
#include <string_view>

namespace weft {

// 1k is 1000 and 1K is 1024, and likewise for m and g; 25.6k is 25600. Nothing unless the text is
// a whole number that fits an int.
std::optional<int> parse_token_count(std::string_view text);

}  // namespace weft
