// The product of many rows on Hopper. Blocks stay for many tiles; one thread of each loads, and two
// warpgroups multiply and finish.
#pragma once

#include "weft/kernels/cuda/gemm/tiled/finisher.cuh"
// After it, since it says which instructions CuTe has.
#include <cute/arch/cluster_sm90.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include "weft/kernels/cuda/gemm/tiled/kernels.h"
#include "weft/kernels/cuda/gemm/tiled/line_scales.cuh"
#include "weft/kernels/cuda/gemm/tiled/loader.cuh"

namespace weft::cuda::tiled {

template <DType kOperands, bool kLineScales, int kRows>
__global__ void __launch_bounds__(Tile{kRows}.threads(), 1)
    tiled_gemm(const __grid_constant__ Job job) {
  constexpr bool kMovesRegisters = Tile{kRows}.is_large();
  constexpr int kLoaderRegisters = kOperands == DType::kF8 ? 24 : 40;
  constexpr int kMultiplierRegisters = (504 - kLoaderRegisters) / kGroups;
  extern __shared__ __align__(kSwizzleBytes) std::byte memory[];
  const Plan& plan = job.plan;
  const SharedMemory<kRows> shared(memory, plan.stages);
  const int warp = uniform(warp_index());

  if (threadIdx.x < plan.stages) {
    shared.filled(threadIdx.x).init(1);
    shared.emptied(threadIdx.x).init(plan.cluster_size() * kGroups * kGroupWarps);
    cutlass::arch::fence_barrier_init();
  }
  __syncthreads();
  if (plan.cluster_size() > 1) {
    cute::cluster_arrive_relaxed();
    cute::cluster_wait();
  }

  if (warp >= kGroups * kGroupWarps) {
    if constexpr (kMovesRegisters) cutlass::arch::warpgroup_reg_dealloc<kLoaderRegisters>();
    if (warp == kGroups * kGroupWarps && cute::elect_one_sync()) Loader<kRows>(job, shared).run();
  } else {
    if constexpr (kMovesRegisters) cutlass::arch::warpgroup_reg_alloc<kMultiplierRegisters>();
    const Warpgroup<kRows> group{job, shared, warp / kGroupWarps};
    Multiplier<kOperands, kRows> multiplier(group);
    Finisher<kOperands, kRows, !is_float(kOperands) && !kLineScales> finisher(group);
    await_previous_kernel();
    job.for_each_piece([&](const Piece& piece) {
      Sums<kOperands, kRows> sums;
      finisher.prepare(piece);
      if constexpr (kLineScales) {
        LineScales<kRows>(group, piece).multiply(multiplier, sums);
      } else {
        multiplier.multiply(piece.steps.size(), sums);
      }
      finisher.finish(piece, sums);
    });
    group.drain_outboxes();
  }
}

template <DType kOperands, bool kLineScales, int kRows = kRowUnit>
void launch_tiles(const Job& job, const Launcher& launcher) {
  const Plan& plan = job.plan;
  if constexpr (kRows < most_rows(kOperands, kLineScales)) {
    if (plan.tile.rows > kRows) {
      return launch_tiles<kOperands, kLineScales, kRows + kRowUnit>(job, launcher);
    }
  }
  launch("multiplying many rows", tiled_gemm<kOperands, kLineScales, kRows>,
         {.blocks = dim3(plan.clusters * plan.cluster_size()),
          .threads = dim3(plan.tile.threads()),
          .shared_bytes = plan.shared_bytes(),
          .most_shared_bytes = launcher.limits().shared_bytes_per_block,
          .cluster_size = plan.cluster_size()},
         launcher, job);
}

template <DType kOperands, bool kLineScales>
void run(const Gemm& op, std::optional<SigmoidGate> gate, const Plan& plan,
         const Launcher& launcher) {
  const Matrix& w = op.w.values;
  launch_tiles<kOperands, kLineScales>(
      {.x = map_lines(op.x.values, plan.tile.rows / (plan.sharing == Sharing::kRows ? 2 : 1)),
       .w = gate ? map_halves_in_turn(w, 2 * op.out.cols, kGroupCols) : map_lines(w, kGroupCols),
       .out = op.out.dtype == DType::kF32
                  ? CUtensorMap{}
                  : map_lines(op.out, kRowUnit, gate ? kLineBytes / 2 : kLineBytes),
       .op = op,
       .plan = plan,
       .gated = gate.has_value(),
       .gate = gate.value_or(SigmoidGate{}),
       .scratch = launcher.scratch().data(),
       .counters = launcher.counters().data()},
      launcher);
}

}  // namespace weft::cuda::tiled
