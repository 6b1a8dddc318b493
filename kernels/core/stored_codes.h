// Integer codes of weights in the layouts that checkpoints store them in.
#pragma once

#include <cstdint>

#include "weft/kernels/core/matrix.h"

namespace weft {

// For N outputs and K inputs. In int32 words the lowest bits come first, and a code of 3 bits may
// go on in the next word.
enum class CodeLayout : std::uint8_t {
  kBytes,         // [N, K] of FP8, or of int8, whose code is the value plus 128.
  kAlongRows,     // [N, K * bits / 32]: compressed-tensors.
  kAlongColumns,  // [K * bits / 32, N]: GPTQ and SqueezeLLM.
  kAwq,           // [K, N / 8], 4 bits: a word holds the outputs 0, 2, 4, 6, 1, 3, 5, 7.
  kMarlin,        // [K / 16, 2 * N], 4 bits, in Marlin's tiles of 16 inputs and 64 outputs.
};

struct StoredCodes {
  Matrix data;  // Aligned to its elements.
  CodeLayout layout = CodeLayout::kAlongRows;
  int bits = 4;  // 2, 3, 4 or 8.

  // How many there is room for.
  constexpr int outputs() const {
    if (layout == CodeLayout::kAlongColumns) return data.cols;
    if (layout == CodeLayout::kAwq) return data.cols * 8;
    return layout == CodeLayout::kMarlin ? data.cols / 128 * 64 : data.rows;
  }
  constexpr int inputs() const {
    if (layout == CodeLayout::kBytes) return data.cols;
    if (layout == CodeLayout::kAlongRows) return data.cols * 32 / bits;
    if (layout == CodeLayout::kAlongColumns) return data.rows * 32 / bits;
    return layout == CodeLayout::kAwq ? data.rows : data.rows * 16;
  }

  // For the device that holds the data.
  constexpr std::uint32_t at(int n, int k) const {
    switch (layout) {
      case CodeLayout::kBytes:
        return static_cast<const std::uint8_t*>(data.data)[n * data.stride + k] ^
               (data.dtype == DType::kI8 ? 0x80U : 0U);
      case CodeLayout::kAlongRows:
        return field(n * data.stride, 1, k);
      case CodeLayout::kAlongColumns:
        return field(n, data.stride, k);
      case CodeLayout::kAwq:
        return field(k * data.stride + n / 8, 1, n % 2 * 4 + n % 8 / 2);
      case CodeLayout::kMarlin:
        break;
    }
    const int lane = n % 8 * 4 + k % 8 / 2;
    return field(k / 16 * data.stride + n / 64 * 128 + lane * 4 + n % 64 / 16, 1,
                 k % 2 * 4 + n % 16 / 8 * 2 + k % 16 / 8);
  }

 private:
  // Of the string of bits in the words first, first + step and so on.
  constexpr std::uint32_t field(std::int64_t first, std::int64_t step, int index) const {
    const int bit = index * bits;
    const std::uint32_t* word =
        static_cast<const std::uint32_t*>(data.data) + first + bit / 32 * step;
    std::uint32_t value = word[0] >> bit % 32;
    if (bit % 32 + bits > 32) value |= word[step] << (32 - bit % 32);
    return value & ((1U << bits) - 1);
  }
};

}  // namespace weft
