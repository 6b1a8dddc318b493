// How long work says where it is.
#pragma once

#include <functional>
#include <string_view>

namespace weft::quantize {

// Within a phase the share rises from 0 to 1.
using ShowProgress = std::function<void(std::string_view phase, double share)>;

}  // namespace weft::quantize
