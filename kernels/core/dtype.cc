#include "weft/kernels/core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace weft {
namespace {

float widen_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

std::uint16_t narrow_bf16(float value) {
  if (std::isnan(value)) return 0x7FC0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

std::int8_t narrow_i8(float value) {
  if (std::isnan(value)) return 0;
  return static_cast<std::int8_t>(std::clamp(std::nearbyint(value), -128.0F, 127.0F));
}

template <typename T, typename Widen>
void widen_all(const void* from, std::span<float> to, Widen widen) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    T value;
    std::memcpy(&value, static_cast<const std::byte*>(from) + i * sizeof(T), sizeof(T));
    to[i] = widen(value);
  }
}

template <typename Narrow>
void narrow_all(std::span<const float> from, void* to, Narrow narrow) {
  for (std::size_t i = 0; i < from.size(); ++i) {
    const auto value = narrow(from[i]);
    std::memcpy(static_cast<std::byte*>(to) + i * sizeof(value), &value, sizeof(value));
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[] = {"float32", "float16", "bfloat16", "int8"};
  return kNames[static_cast<int>(dtype)];
}

void to_floats(DType dtype, const void* from, std::span<float> to) {
  const auto cast = [](auto value) { return static_cast<float>(value); };
  switch (dtype) {
    case DType::kF32:
      return widen_all<float>(from, to, cast);
    case DType::kF16:
      return widen_all<_Float16>(from, to, cast);
    case DType::kBF16:
      return widen_all<std::uint16_t>(from, to, widen_bf16);
    case DType::kI8:
      return widen_all<std::int8_t>(from, to, cast);
  }
}

void from_floats(std::span<const float> from, DType dtype, void* to) {
  switch (dtype) {
    case DType::kF32:
      return narrow_all(from, to, [](float value) { return value; });
    case DType::kF16:
      return narrow_all(from, to, [](float value) { return static_cast<_Float16>(value); });
    case DType::kBF16:
      return narrow_all(from, to, narrow_bf16);
    case DType::kI8:
      return narrow_all(from, to, narrow_i8);
  }
}

}  // namespace weft
