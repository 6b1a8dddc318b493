// WEFT_MAX_COMPUTE_CAPABILITY is to the CUDA test programs what it is to `weft`.
#pragma once

#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>

namespace weft::test {

inline std::optional<int> max_capability() {
  const char* text = std::getenv("WEFT_MAX_COMPUTE_CAPABILITY");
  if (text == nullptr) return std::nullopt;
  return static_cast<int>(std::lround(10 * std::stod(text)));
}

// Whether the test's device is a GPU on which one block must hold a whole row. For a DeviceTest.
bool lacks_clusters();

}  // namespace weft::test
