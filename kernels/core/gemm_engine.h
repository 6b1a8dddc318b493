// Whose kernel multiplies on a GPU.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class GemmEngine : std::uint8_t {
  kAuto,  // Our own, and cuBLASLt for a 16-bit product that ours would compute slowly.
  kBlas,  // cuBLASLt, which takes an SM budget as a hint.
  kOwn,   // Ours, which never exceeds it.
};

constexpr std::string_view name_of(GemmEngine engine) {
  if (engine == GemmEngine::kAuto) return "auto";
  return engine == GemmEngine::kBlas ? "cublaslt" : "own";
}

}  // namespace weft
