// How a rank's quantized layers run, for people.
#pragma once

#include <set>
#include <string>

namespace weft {

struct SchemeReport {
  std::set<std::string> schemes;    // Equal on ranks whose devices multiply the same types.
  std::set<std::string> fallbacks;  // Why layers that could quantize their inputs do not.
};

}  // namespace weft
