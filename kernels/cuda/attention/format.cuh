// The types that a kernel is compiled for, and how an FP8 cache reaches the tensor cores: widened
// to 16 bits, which is exact, while its scales go to the scores and the result.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace weft::cuda::attention {

template <typename T, int kSize, bool kEightBits, bool kRules>
struct Format {
  static constexpr int kHeadSize = kSize;
  static constexpr bool kFp8 = kEightBits;
  static constexpr int kCacheBytes = kFp8 ? 1 : 2;
  static constexpr bool kTakesScoreRules = kRules;  // Whether one applies, it finds out as it runs.
  // Whether the sums of 16 queries fill half of a warp's registers.
  static constexpr bool kWide = kSize > 128;

  using Query = T;  // And the keys that it meets, and the output.
  // And the weights that it meets. FP8 is cheaper to widen to float16.
  using Value = std::conditional_t<kFp8, __half, T>;
};

// Bytes kLow and kHigh of a word, divided by 2^8, as a pair of T. Their exponents and mantissas
// move to the low end of T's exponent field, so subnormals stay subnormals; NaN becomes 480. Ampere
// has no conversion for FP8, and Hopper's makes decode hardly faster.
template <typename T, int kLow, int kHigh>
__device__ std::uint32_t widen_pair(std::uint32_t word) {
  constexpr int kSignOf = 8;
  constexpr int kSelector = kLow | (kLow | kSignOf) << 4 | kHigh << 8 | (kHigh | kSignOf) << 12;
  std::uint32_t pair = 0;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(word), "n"(kSelector));
  if constexpr (std::is_same_v<T, __half>) return pair << 7 & 0xBF80BF80;
  constexpr std::uint32_t kTwoToThe112 = 0x77807780;
  constexpr std::uint32_t kMinusZero = 0x80008000;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;"
      : "=r"(pair)
      : "r"(pair << 4 & 0x87F087F0), "r"(kTwoToThe112), "r"(kMinusZero));
  return pair;
}

// What this head's keys or values stand for, as a multiple of what the tensor cores get.
template <typename F>
__device__ float cache_scale(const float* scales, int kv_head) {
  if constexpr (!F::kFp8) return 1;
  return 0x1p8F * (scales != nullptr ? scales[kv_head] : 1);
}

}  // namespace weft::cuda::attention
