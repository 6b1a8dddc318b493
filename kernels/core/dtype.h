// Element types, and their conversion on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft {

// kF8 is e4m3: 4 bits of exponent and 3 of mantissa, with NaN but no infinity.
enum class DType : std::uint8_t { kF32, kF16, kBF16, kI8, kF8 };

// Whether values stand for themselves. Those of 8 bits, FP8 too, need scales.
constexpr bool is_float(DType dtype) {
  return dtype != DType::kI8 && dtype != DType::kF8;
}

constexpr int size_of(DType dtype) {
  if (dtype == DType::kF32) return 4;
  return is_float(dtype) ? 2 : 1;
}

// What the largest magnitude of a row becomes when it is quantized to an 8-bit dtype.
constexpr float quantized_peak(DType dtype) {
  return dtype == DType::kF8 ? 448 : 127;
}

// "float32", "float16", "bfloat16", "int8" or "float8_e4m3".
std::string_view name_of(DType dtype);

// Portable conversions for loaders and tests. The typed side may be unaligned. Narrowing rounds to
// the nearest even value; int8 and FP8 saturate.
void to_floats(DType dtype, const void* from, std::span<float> to);
void from_floats(std::span<const float> from, DType dtype, void* to);

}  // namespace weft
