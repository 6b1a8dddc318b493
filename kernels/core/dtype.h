// Element types, and their conversion on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace weft {

// kF8 is e4m3: 4 bits of exponent and 3 of mantissa, with NaN but no infinity. kI32 holds raw sums
// and packed codes.
enum class DType : std::uint8_t { kF32, kF16, kBF16, kI8, kF8, kI32 };

// Whether values stand for themselves. The others, FP8 too, need scales.
constexpr bool is_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}

constexpr int size_of(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kI32) return 4;
  return is_float(dtype) ? 2 : 1;
}

// What the largest magnitude of a row becomes when it is quantized to an 8-bit dtype.
constexpr float quantized_peak(DType dtype) {
  return dtype == DType::kF8 ? 448 : 127;
}

// "float32", "float16", "bfloat16", "int8", "float8_e4m3" or "int32".
std::string_view name_of(DType dtype);

// Portable conversions for loaders and tests. The typed side may be unaligned. Narrowing rounds to
// the nearest even value; integers and FP8 saturate.
void to_floats(DType dtype, const void* from, std::span<float> to);
void from_floats(std::span<const float> from, DType dtype, void* to);

}  // namespace weft
