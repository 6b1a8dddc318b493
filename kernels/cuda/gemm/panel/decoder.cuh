// From packed codes to pairs of 16-bit floats, without a conversion instruction: the value of a
// float is linear in its low bits, so a mask and a multiply-add give code - zero exactly.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "weft/kernels/core/packed_weights.h"

namespace weft::cuda::panel {

// For a lane's two rows of a panel. A Pair of scales or zeros has one of each row.
//
// kCentered is for bfloat16 and integer codes with the default zero. That is a power of two, so
// zero * scale is exact, and one multiply-add gives the whole weight, times 1 / kShrink.
template <typename Half, Coding kCoding, bool kCentered>
class Decoder {
 public:
  static constexpr bool kIsF16 = std::is_same_v<Half, __half>;
  using Pair = std::conditional_t<kIsF16, __half2, __nv_bfloat162>;

  // Of 16 columns.
  static constexpr int kWords = bits_of(kCoding) / 4;

  // Keeps the factor that raises a subnormal code to its weight finite, for scales up to 2^27.
  static constexpr float kShrink = kCentered ? 0x1p32F : 1;

  __device__ static Pair default_zeros() { return both(1 << (kBits - 1)); }

  __device__ void set(Pair scales, Pair zeros) {
    if constexpr (kCentered) {
      constexpr float kRaise = kFactor / kShrink / kStep;
      scales_ = __hmul2(scales, {Half(kRaise), Half(kRaise / kLowerRowPlace)});
      shifts_ = __hmul2(scales, both(-(1 << (kBits - 1)) / kShrink));
    } else {
      scales_ = kCoding == Coding::kFp8 || kIsF16 ? scales : __hmul2(scales, both(1 / kStep));
      shifts_ = __hfma2(zeros, both(-kStep), {Half(-kBase), Half(-kBase / kLowerRowPlace)});
    }
  }
  __device__ void set(const Half* upper_table) { tables_ = upper_table; }

  __device__ uint4 decode(const std::uint32_t* words) const {
    return {pair<0>(words), pair<1>(words), pair<2>(words), pair<3>(words)};
  }

 private:
  static constexpr int kBits = bits_of(kCoding);
  static constexpr std::uint32_t kTwice = 0x10001;

  // float16 holds the code above 1024, where the last place is worth 1. bfloat16 has 8 linear bits
  // only among its subnormals, which its largest factor raises to steps of 1/64.
  static constexpr std::uint32_t kBaseBits = kIsF16 ? 0x6400 : 0;
  static constexpr float kBase = kIsF16 ? 1024 : 0;
  static constexpr float kFactor = kIsF16 ? 1 : 0x1p127F;
  static constexpr float kStep = kIsF16 ? 1 : 0x1p-6F;
  // The lower row's nibble is the high one of a byte, and is not shifted down.
  static constexpr int kLowerRowPlace = kBits == 4 ? 16 : 1;

  __device__ static Pair both(float value) { return {Half(value), Half(value)}; }
  __device__ static Pair as_pair(std::uint32_t bits) { return reinterpret_cast<Pair&>(bits); }

  // (word & mask) | kBaseBits in each half. The compiler would take two instructions.
  __device__ static Pair masked(std::uint32_t word, std::uint32_t mask) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;"
        : "+r"(word)
        : "r"(mask * kTwice), "n"(kBaseBits * kTwice));
    return as_pair(word);
  }

  // The fields of e4m3, moved to their places, lack only the difference of the exponents' biases.
  __device__ static Pair floats(std::uint32_t high_bytes) {
    const std::uint32_t moved =
        (high_bytes & 0x8000 * kTwice) | (high_bytes & 0x7F00 * kTwice) >> (kIsF16 ? 1 : 4);
    return __hmul2(as_pair(moved), both(kIsF16 ? 0x1p8F : 0x1p120F));
  }

  template <int kIndex>
  __device__ std::uint32_t pair(const std::uint32_t* words) const {
    constexpr int kWordPairs = 16 / kBits;
    constexpr int kShift = kIndex % kWordPairs * kBits;
    constexpr int kRow = kIndex % 2;
    const auto of_row = [](Pair rows) {
      return kRow == 0 ? Pair{rows.x, rows.x} : Pair{rows.y, rows.y};
    };
    const std::uint32_t word = words[kIndex / kWordPairs];
    Pair values;
    if constexpr (kCoding == Coding::kTable4) {
      const Half* table = tables_ + kRow * 8 * kTableEntries;
      values = {table[word >> kShift & 15], table[word >> (kShift + 16) & 15]};
    } else if constexpr (kCoding == Coding::kFp8) {
      values = __hmul2(floats(word << (8 - kShift)), of_row(scales_));
    } else {
      constexpr int kPlace = kRow == 0 ? 1 : kLowerRowPlace;
      const Pair codes = masked(word >> kShift / 8 * 8, ((1 << kBits) - 1) * kPlace);
      values = kCentered ? __hfma2(codes, of_row(scales_), of_row(shifts_))
                         : __hmul2(__hfma2(codes, both(kFactor / kPlace), of_row(shifts_)),
                                   of_row(scales_));
    }
    return reinterpret_cast<std::uint32_t&>(values);
  }

  Pair scales_;
  Pair shifts_;
  const Half* tables_;
};

}  // namespace weft::cuda::panel
