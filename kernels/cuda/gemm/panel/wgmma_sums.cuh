// Sums on Hopper: four warps multiply together, asynchronously, and read x without loading it.
#pragma once

#include <cute/arch/mma_sm90.hpp>

#include <utility>

#include "weft/kernels/cuda/gemm/panel/sums.cuh"
#include "weft/kernels/cuda/wgmma.cuh"

namespace weft::cuda::panel {

template <typename Element>
using CutlassType = std::conditional_t<
    sizeof(Element) == 1, cutlass::float_e4m3_t,
    std::conditional_t<std::is_same_v<Element, __half>, cutlass::half_t, cutlass::bfloat16_t>>;

template <typename Element, int kRows, int kPanels>
struct Sums<Element, kRows, kPanels, true> {
  float values[kPanels][kRows / 2] = {};

  __device__ void add(const Batch<kPanels>& w, Lines x, int first_slice, bool afresh = false) {
    const std::uint32_t start = x.area + x.first * kLineBytes;
    cute::warpgroup_arrive();
#pragma unroll
    for (int slice = 0; slice < w.kSlices; ++slice) {
#pragma unroll
      for (int p = 0; p < kPanels; ++p) {
        multiply(values[p], w.fragments[slice][p],
                 describe_lines(start, (first_slice + slice) * kMmaBytes), afresh && slice == 0,
                 std::make_index_sequence<kRows / 2>());
      }
    }
    cute::warpgroup_commit_batch();
  }

  template <int kPending>
  __device__ void settle() {
    cute::warpgroup_wait<kPending>();
#pragma unroll
    for (int i = 0; kPending == 0 && i < kPanels * kRows / 2; ++i) {
      cute::warpgroup_fence_operand(values[i / (kRows / 2)][i % (kRows / 2)]);
    }
  }

 private:
  template <std::size_t... kIndex>
  __device__ static void multiply(float* sums, uint4 w, std::uint64_t x, bool afresh,
                                  std::index_sequence<kIndex...>) {
    namespace gmma = cute::SM90::GMMA;
    using Type = CutlassType<Element>;
    using Shape = cute::Shape<cute::_64, cute::Int<kRows>, cute::Int<32 / sizeof(Element)>>;
    using Instruction = decltype(gmma::rs_op_selector<Type, Type, float, Shape>());
    Instruction::fma(w.x, w.y, w.z, w.w, x, sums[kIndex]...,
                     afresh ? gmma::ScaleOut::Zero : gmma::ScaleOut::One);
  }
};

}  // namespace weft::cuda::panel
