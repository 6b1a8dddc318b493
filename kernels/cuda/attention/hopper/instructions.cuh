// The wgmma products of a warpgroup's 64 rows, and the store that matches their fragments.
#pragma once

// For heads of 80.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/arch/mma_sm90.hpp>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda::attention::hopper {

using Major = cute::SM90::GMMA::Major;

// Starts sums += a * b over 16 elements, from zeros if `afresh`. A thread has one sum for each
// index. `b` is a descriptor, and `a` another or a Fragment.
template <typename T, Major kMajor, typename A, std::size_t... kIndex>
__device__ void multiply(const A& a, std::uint64_t b, bool afresh, float* sums,
                         std::index_sequence<kIndex...>) {
  namespace gmma = cute::SM90::GMMA;
  using Type = std::conditional_t<std::is_same_v<T, __half>, cutlass::half_t, cutlass::bfloat16_t>;
  using Shape = cute::Shape<cute::_64, cute::Int<2 * sizeof...(kIndex)>, cute::_16>;
  const gmma::ScaleOut earlier = afresh ? gmma::ScaleOut::Zero : gmma::ScaleOut::One;
  if constexpr (std::is_same_v<A, Fragment>) {
    using Instruction =
        decltype(gmma::rs_op_selector<Type, Type, float, Shape, Major::K, kMajor>());
    Instruction::fma(a.pairs[0], a.pairs[1], a.pairs[2], a.pairs[3], b, sums[kIndex]..., earlier);
  } else {
    using Instruction =
        decltype(gmma::ss_op_selector<Type, Type, float, Shape, Major::K, kMajor>());
    Instruction::fma(a, b, sums[kIndex]..., earlier);
  }
}

__device__ inline void store_fragment(const Fragment& f, std::uint32_t address) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(f.pairs[0]), "r"(f.pairs[1]), "r"(f.pairs[2]), "r"(f.pairs[3])
               : "memory");
}

// Over the four lanes that share a row.
__device__ inline float quad_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

}  // namespace weft::cuda::attention::hopper
