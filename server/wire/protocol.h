// What the front-end and its workers agree on beside the messages.
#pragma once

#include <chrono>

namespace weft::wire {

inline constexpr std::chrono::milliseconds kPulsePeriod{500};
inline constexpr const char* kTokenKey = "authorization";

}  // namespace weft::wire
