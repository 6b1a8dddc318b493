// Whose kernel multiplies many rows on a GPU.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

enum class GemmEngine : std::uint8_t {
  kAuto,  // cuBLASLt for 16-bit operands, our own for 8-bit ones.
  kBlas,  // cuBLASLt, which takes an SM budget as a hint.
  kOwn,   // Our CUTLASS kernel, which never exceeds it.
};

constexpr std::string_view name_of(GemmEngine engine) {
  if (engine == GemmEngine::kAuto) return "auto";
  return engine == GemmEngine::kBlas ? "cublaslt" : "own";
}

}  // namespace weft
