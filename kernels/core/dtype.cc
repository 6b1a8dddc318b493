#include "weft/kernels/core/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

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

template <typename Integer>
Integer narrow_integer(float value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  return static_cast<Integer>(
      std::clamp<double>(std::nearbyint(value), Limits::min(), Limits::max()));
}

// e4m3 has an exponent bias of 7, against float32's 127, and 20 bits less of mantissa.
constexpr std::uint32_t kF8Rebias = (127 - 7) << 3;
constexpr int kF8DroppedBits = 20;
constexpr std::uint8_t kF8Sign = 0x80;
constexpr std::uint8_t kF8NaN = 0x7F;
constexpr float kF8SubnormalStep = 0x1p-9F;
constexpr int kF8Subnormals = 8;

float widen_f8(std::uint8_t bits) {
  const std::uint32_t magnitude = bits & ~kF8Sign;
  if (magnitude == kF8NaN) return std::numeric_limits<float>::quiet_NaN();
  const float value = magnitude < kF8Subnormals
                          ? static_cast<float>(magnitude) * kF8SubnormalStep
                          : std::bit_cast<float>((magnitude + kF8Rebias) << kF8DroppedBits);
  return (bits & kF8Sign) != 0 ? -value : value;
}

std::uint8_t narrow_f8(float value) {
  if (std::isnan(value)) return kF8NaN;
  const std::uint8_t sign = std::signbit(value) ? kF8Sign : 0;
  const float magnitude = std::min(std::abs(value), quantized_peak(DType::kF8));
  if (magnitude < kF8Subnormals * kF8SubnormalStep) {
    return sign | static_cast<std::uint8_t>(std::nearbyint(magnitude / kF8SubnormalStep));
  }
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  const std::uint32_t rounded = bits + 0x7FFFF + ((bits >> kF8DroppedBits) & 1);
  return sign | ((rounded >> kF8DroppedBits) - kF8Rebias);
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
  constexpr std::string_view kNames[] = {"float32", "float16",     "bfloat16",
                                         "int8",    "float8_e4m3", "int32"};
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
    case DType::kF8:
      return widen_all<std::uint8_t>(from, to, widen_f8);
    case DType::kI32:
      return widen_all<std::int32_t>(from, to, cast);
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
      return narrow_all(from, to, narrow_integer<std::int8_t>);
    case DType::kF8:
      return narrow_all(from, to, narrow_f8);
    case DType::kI32:
      return narrow_all(from, to, narrow_integer<std::int32_t>);
  }
}

}  // namespace weft
