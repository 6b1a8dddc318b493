// The instructions that the tensor-core kernels need and CUDA C++ does not spell. Shared memory is
// named by its 32-bit address.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "weft/kernels/cuda/async_copy.cuh"
#include "weft/kernels/cuda/warp.h"

namespace weft::cuda {

__device__ inline int lane_index() {
  return threadIdx.x % kWarpSize;
}

__device__ inline int warp_index() {
  return threadIdx.x / kWarpSize;
}

// Counts an arrival and tells whether it was the last of `expected`, which resets the counter. The
// last one sees all that the others wrote before they arrived.
__device__ inline bool arrive_last(int* counter, int expected) {
  int earlier = 0;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(expected - 1)
               : "memory");
  return earlier == expected - 1;
}

// One instruction: exp2f without its handling of subnormal results.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <typename T>
__device__ std::uint32_t pack(float low, float high) {
  std::uint32_t pair = 0;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// A lane's part of 16 x 16 elements: one A operand of an mma, or two B operands.
struct Fragment {
  std::uint32_t pairs[4];
};

__device__ inline Fragment load_fragment(std::uint32_t address) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
               : "r"(address));
  return f;
}

__device__ inline Fragment load_fragment_transposed(std::uint32_t address) {
  Fragment f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.pairs[0]), "=r"(f.pairs[1]), "=r"(f.pairs[2]), "=r"(f.pairs[3])
               : "r"(address));
  return f;
}

// A lane's word of each of two tiles of 8 rows by 16 bytes, whose rows the first 16 lanes name.
template <bool kTransposed>
__device__ uint2 load_words(std::uint32_t address) {
  uint2 words;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words.x), "=r"(words.y)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(words.x), "=r"(words.y)
                 : "r"(address));
  }
  return words;
}

// sum (16 x 8) += a (16 x 16) * the left or right `half` of b. Lane l holds the columns 2 * (l % 4)
// and the next, of row l / 4 in sum[0] and sum[1] and of row l / 4 + 8 in sum[2] and sum[3].
template <typename T>
__device__ void multiply_add(const Fragment& a, const Fragment& b, int half, float (&sum)[4]) {
#define WEFT_MMA(TYPE)                                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE                \
      ".f32 "                                                               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"     \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])              \
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), \
        "r"(b.pairs[2 * half]), "r"(b.pairs[2 * half + 1]))
  if constexpr (std::is_same_v<T, __half>) {
    WEFT_MMA("f16");
  } else {
    WEFT_MMA("bf16");
  }
#undef WEFT_MMA
}

}  // namespace weft::cuda
