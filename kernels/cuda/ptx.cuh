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

// Tells the compiler that all lanes hold the same, which it then keeps in a uniform register.
__device__ inline int uniform(int value) {
  return __shfl_sync(kAllLanes, value, 0);
}

__device__ inline int warp_index() {
  return threadIdx.x / kWarpSize;
}

// The value, which the compiler then keeps in a register. Left to itself, ptxas computes addresses
// anew where they are used, in the time that counts, rather than before a kernel waits for
// the one before it. All lanes call this together.
template <typename T>
__device__ T held(T value) {
  if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(held(reinterpret_cast<std::uintptr_t>(value)));
  } else {
    return __shfl_sync(kAllLanes, value, lane_index());
  }
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ inline uint4 load_chunk(std::uint32_t address) {
  uint4 chunk;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
               : "r"(address)
               : "memory");
  return chunk;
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

}  // namespace weft::cuda
