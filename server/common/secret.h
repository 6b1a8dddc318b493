// Comparing what a client offers with a key or a token.
#pragma once

#include <string_view>

namespace weft {

// The time that this takes tells nothing of a secret's content, nor of its length up to 1 KiB.
bool is_same_secret(std::string_view secret, std::string_view offered);

}  // namespace weft
