// What the user may choose about a checkpoint that Weft writes.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "weft/kernels/core/dtype.h"

namespace weft::quantize {

enum class Scheme : std::uint8_t {
  kInt8,  // Weights per output, activations per token, smoothed.
  kFp8,   // Likewise, but not smoothed.
  kInt4,  // Weights in groups, smoothed and clipped if there is a text.
};

constexpr std::string_view name_of(Scheme scheme) {
  constexpr std::string_view kNames[] = {"int8", "fp8", "int4"};
  return kNames[static_cast<int>(scheme)];
}

// FP8 keeps its relative precision whatever the other channels hold.
constexpr bool calibrates(Scheme scheme) {
  return scheme != Scheme::kFp8;
}

inline constexpr int kSmallestInt4Group = 16;
inline constexpr int kLargestInt4Group = 128;

struct Settings {
  Scheme scheme = Scheme::kInt8;
  std::optional<DType> dtype{};  // Of scales and unquantized tensors. Empty is the checkpoint's.
  double smoothing_strength = 0.5;
  int group_size = kLargestInt4Group;  // Halved for a layer until it divides its inputs.
  std::uint64_t max_shard_bytes = 5'000'000'000;
};

}  // namespace weft::quantize
