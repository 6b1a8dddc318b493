// A warpgroup's sums in the tiled kernel. Thread t holds the columns t / 32 * 16 + t % 32 / 4 and 8
// further, in the layout of mma(): sums 4 * i to 4 * i + 3 are of the rows from 8 * i.
#pragma once

// Compiles in wgmma for every multiple of 8 rows.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED

#include <cute/arch/mma_sm90.hpp>

#include <type_traits>
#include <utility>

#include "weft/kernels/cuda/gemm/tiled/warpgroup.cuh"

namespace weft::cuda::tiled {

template <DType kOperands, int kRows>
using Sums = std::conditional_t<kOperands == DType::kI8, int, float>[kRows / 2];

template <DType kOperands, int kRows>
class Multiplier {
 public:
  __device__ explicit Multiplier(const Warpgroup<kRows>& group) : group_(group) {}

  // Of the ring's next stages.
  __device__ void multiply(int steps, Sums<kOperands, kRows>& sums) {
    if constexpr (kOperands == DType::kF8) {
#pragma unroll
      for (float& sum : sums) sum = 0;
      // The warpgroups' runs end at different steps, so that one always feeds the tensor cores.
      for (int run = kFp8RunSteps >> group_.index; steps > 0; steps -= run, run = kFp8RunSteps) {
        Sums<kOperands, kRows> part;
        multiply_run(min(run, steps), part);
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) sums[i] += part[i];
      }
    } else {
      multiply_run(steps, sums);
    }
  }

  // The same in the tensor cores alone.
  __device__ void multiply_run(int steps, Sums<kOperands, kRows>& sums) {
    auto* registers = reinterpret_cast<Register*>(sums);
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, cursor_.advance(plan_.stages)) {
      const std::uint32_t w = shared_address(shared_.w(cursor_.index, group_.index));
      const std::uint32_t x = shared_address(shared_.x(cursor_.index));
      shared_.filled(cursor_.index).wait(cursor_.lap);
      cute::warpgroup_arrive();
#pragma unroll
      for (int byte = 0; byte < kLineBytes; byte += kMmaBytes) {
        issue(describe_lines(w, byte), describe_lines(x, byte), registers, step + byte > 0,
              std::make_index_sequence<kRows / 2>());
      }
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<kPendingSteps>();
      if (step >= kPendingSteps) release(kPendingSteps > 0 ? previous : cursor_.index);
      previous = cursor_.index;
    }
    if constexpr (kPendingSteps > 0) {
      cute::warpgroup_wait<0>();
      release(previous);
    }
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) cute::warpgroup_fence_operand(registers[i]);
  }

 private:
  // The tensor cores sum FP8 with about 14 bits, so only 512 values of K at a time.
  static constexpr int kFp8RunSteps = 4;
  // Waiting for each step frees its stage sooner, and the other warpgroup fills the pause, unless
  // that one is adding up a run. Either way is 4% faster where it is used.
  static constexpr int kPendingSteps = kOperands == DType::kF8 && Tile{kRows}.is_large() ? 1 : 0;

  using Element = std::conditional_t<
      is_float(kOperands),
      std::conditional_t<kOperands == DType::kF16, cutlass::half_t, cutlass::bfloat16_t>,
      std::conditional_t<kOperands == DType::kF8, cutlass::float_e4m3_t, std::int8_t>>;
  using Sum = std::remove_extent_t<Sums<kOperands, kRows>>;
  using Register = std::conditional_t<kOperands == DType::kI8, std::uint32_t, float>;
  using Shape = cute::Shape<cute::_64, cute::Int<kRows>, cute::Int<kMmaBytes / sizeof(Element)>>;
  using Instruction = decltype(cute::SM90::GMMA::ss_op_selector<Element, Element, Sum, Shape>());

  // Tells the loaders of the cluster, which both write into this block.
  __device__ void release(int stage) const {
    shared_.emptied(stage).arrive(lane_index(), lane_index() < plan_.cluster_size());
  }

  template <std::size_t... kIndex>
  __device__ static void issue(std::uint64_t w, std::uint64_t x, Register* sums, bool add,
                               std::index_sequence<kIndex...>) {
    Instruction::fma(w, x, sums[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(add));
  }

  const Warpgroup<kRows>& group_;
  const Plan& plan_ = group_.job.plan;
  const SharedMemory<kRows>& shared_ = group_.shared;
  Cursor cursor_;
};

}  // namespace weft::cuda::tiled
