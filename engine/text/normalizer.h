// Normalizers rewrite text before it is split into words.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "weft/engine/text/pattern.h"

namespace weft {

using Normalizer = std::function<std::string(std::string_view)>;

// NFC is {.composed = true}, and NFKD is {.compatibility = true}.
struct UnicodeForm {
  bool composed = false;
  bool compatibility = false;
};

Normalizer unicode_normalizer(UnicodeForm form);
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);

}  // namespace weft
