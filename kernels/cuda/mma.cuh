// One warp's product on the tensor cores, for each type of operand.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

namespace weft::cuda {

inline constexpr int kMmaRows = 8;

template <typename T>
using SumOf = std::conditional_t<std::is_same_v<T, std::int8_t>, int, float>;

// sums += a * transpose(b), for 16 rows of a and kMmaRows of b, over 32 bytes of K. Lane l holds
// the rows 2 * (l % 4) and the next of b: for row l / 4 of a in sums[0] and sums[1], and for row
// l / 4 + 8 in the other two. A GEMM's weights are a, so only the shorter operand is ever padded.
template <typename T>
__device__ void mma(SumOf<T>* sums, uint4 a, uint2 b) {
#define WEFT_MMA(shape_and_types, constraint)                                              \
  asm("mma.sync.aligned." shape_and_types                                                  \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                   \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<T, std::int8_t>) {
    WEFT_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) {
#if __CUDA_ARCH__ >= 890
    WEFT_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
#else
    __trap();
#endif
  } else if constexpr (std::is_same_v<T, __half>) {
    WEFT_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else {
    WEFT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  }
#undef WEFT_MMA
}

}  // namespace weft::cuda
