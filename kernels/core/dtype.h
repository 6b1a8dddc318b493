// Element types, and their conversion on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft {

enum class DType : std::uint8_t { kF32, kF16, kBF16, kI8 };

constexpr int size_of(DType dtype) {
  if (dtype == DType::kF32) return 4;
  return dtype == DType::kI8 ? 1 : 2;
}

constexpr bool is_float(DType dtype) {
  return dtype != DType::kI8;
}

// "float32", "float16", "bfloat16" or "int8".
std::string_view name_of(DType dtype);

// Portable conversions for loaders and tests. The typed side may be unaligned. Narrowing rounds to
// the nearest even value; int8 saturates.
void to_floats(DType dtype, const void* from, std::span<float> to);
void from_floats(std::span<const float> from, DType dtype, void* to);

}  // namespace weft
