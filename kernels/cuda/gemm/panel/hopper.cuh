// The panel kernel on Hopper. One more warp has the copy engine fill a ring in shared memory, with
// the first weights while the kernels before it still run; the others only multiply.
#pragma once

#include <cute/arch/copy_sm90_tma.hpp>
#include <cutlass/arch/reg_reconfig.h>

#include "weft/kernels/cuda/clock.cuh"
#include "weft/kernels/cuda/early_loads.h"
#include "weft/kernels/cuda/gemm/panel/dense_panels.cuh"
#include "weft/kernels/cuda/gemm/panel/finish.cuh"
#include "weft/kernels/cuda/gemm/panel/wgmma_sums.cuh"
#include "weft/kernels/cuda/tensor_map.h"

namespace weft::cuda::panel::hopper {

struct Maps {
  CUtensorMap x;
  CUtensorMap weights;
  CUtensorMap scales;
  CUtensorMap zeros;
  int stage_bytes = 0;   // That all copies bring.
  int early_blocks = 0;  // That start under the kernel before.
  int period_ns = 0;     // Between the stages that they fill early.
};

inline void map_weights(const Job<PackedWeights>& job, Maps& maps) {
  const PackedWeights& w = job.w;
  const Problem& problem = job.problem;
  const Tile& tile = job.plan.tile;
  maps.weights = map_units({w.codes, w.panels(), problem.units, problem.weight_bytes},
                           tile.panels(), tile.warps_deep);
  const auto map_scales = [&](const void* data) {
    maps.stage_bytes += tile.panels() * job.stage.scale_units * problem.scale_bytes;
    return map_units(
        {data, w.panels(), problem.same_scales ? 1 : problem.units, problem.scale_bytes},
        tile.panels(), job.stage.scale_units);
  };
  maps.scales = map_scales(w.scales);
  if (problem.has_zeros) maps.zeros = map_scales(w.zeros);
}

inline void map_weights(const Job<Rows>& job, Maps& maps) {
  maps.weights = map_lines(job.w.values, job.plan.tile.cols());
}

struct Ring {
  std::byte* stages;
  Barrier* filled;
  Barrier* emptied;
  volatile bool* rows_ready;  // A hint for the loader, which cannot both wait and keep time.
};

template <typename Panels>
class Loader {
 public:
  using Weights = typename Panels::Weights;
  // The copy engine needs aligned rows, so the lanes copy these.
  static constexpr bool kCopiesScales = std::is_same_v<typename Panels::Element, __nv_fp8_e4m3>;

  __device__ Loader(const Job<Weights>& job, const Share<Panels::kTile>& share, const Maps& maps,
                    const Ring& ring)
      : job_(job), share_(share), maps_(maps), ring_(ring) {}

  __device__ void run(Range steps) const {
    if (!kCopiesScales && !leads_) return;
    const int stages = job_.plan.stages;
    int ahead = leads_ ? fill_early(steps) : 0;
    if (kCopiesScales) ahead = __reduce_max_sync(kAllLanes, ahead);
    await_previous_kernel();
    Cursor cursor;
    for (int step = steps.begin; step < steps.end; ++step, cursor.advance(stages)) {
      if (steps.end - step <= kAdmittingSteps) admit_next_kernel();
      if (step >= steps.begin + ahead) {
        ring_.emptied[cursor.index].wait(cursor.lap ^ 1);
        fetch_weights(step, cursor.index);
      }
      fetch_rows(step, cursor.index);
    }
    if (kCopiesScales) asm volatile("cp.async.wait_all;");
  }

 private:
  static constexpr Tile kTile = Panels::kTile;
  // The next kernel is admitted so many steps before the last loads, so that its own follow them.
  static constexpr int kAdmittingSteps = 4;
  using Hint = cute::TMA::CacheHintSm90;

  __device__ std::byte* stage(int index) const { return ring_.stages + index * job_.stage.bytes; }
  __device__ std::uint64_t* filled(int index) const { return word_of(ring_.filled[index]); }

  // Returns the number of steps whose weights it asked for before the rows were ready.
  __device__ int fill_early(Range steps) const {
    const int most = min(job_.plan.stages, steps.size());
    if (most > 0) cute::prefetch_tma_descriptor(&maps_.x);
    const bool early = blockIdx.z * gridDim.x + blockIdx.x < maps_.early_blocks;
    Metronome metronome(early ? maps_.period_ns : 0);
    for (int i = 0; i < most; ++i) {
      if (steps.size() - i <= kAdmittingSteps) admit_next_kernel();
      if (i > 0 && !metronome.await_beat([&] { return *ring_.rows_ready; })) return i;
      fetch_weights(steps.begin + i, i);
    }
    return most;
  }

  __device__ void fetch_weights(int step, int index) const {
    if (!leads_) return;
    const auto hint =
        static_cast<std::uint64_t>(gridDim.y == 1 ? Hint::EVICT_FIRST : Hint::EVICT_NORMAL);
    const int unit = step * kTile.warps_deep;
    ring_.filled[index].arrive_and_expect_tx(maps_.stage_bytes);
    if constexpr (std::is_same_v<Weights, PackedWeights>) {
      const auto copy = [&](const CUtensorMap& map, int to, int first_unit) {
        cute::SM90_TMA_LOAD_3D::copy(&map, filled(index), hint, stage(index) + to, 0, first_unit,
                                     share_.first_panel());
      };
      const int scale_unit = job_.problem.same_scales ? 0 : unit;
      copy(maps_.weights, 0, unit);
      copy(maps_.scales, job_.stage.scales, scale_unit);
      if (job_.problem.has_zeros) copy(maps_.zeros, job_.stage.zeros, scale_unit);
    } else {
#pragma unroll
      for (int i = 0; i < kTile.warps_deep; ++i) {
        cute::SM90_TMA_LOAD_2D::copy(&maps_.weights, filled(index), hint,
                                     stage(index) + i * kTile.cols() * kLineBytes,
                                     (unit + i) * kLineBytes, share_.first_weight_row());
      }
    }
  }

  __device__ void fetch_rows(int step, int index) const {
    constexpr int kLines = kTile.warps_deep * sizeof(typename Panels::Element);
#pragma unroll
    for (int i = 0; i < kLines && leads_; ++i) {
      cute::SM90_TMA_LOAD_2D::copy(
          &maps_.x, filled(index), static_cast<std::uint64_t>(Hint::EVICT_NORMAL),
          stage(index) + job_.stage.x + i * job_.stage.line_rows * kLineBytes,
          (step * kLines + i) * kLineBytes, share_.first_row);
    }
    if constexpr (kCopiesScales) {
      const std::uint32_t to = shared_address(stage(index));
      copy_scales<kTile.cols(), kTile.warps_deep, kWarpSize>(job_.w, share_.first_weight_row(),
                                                             step, to + job_.stage.scales);
      copy_scales<kTile.rows, kTile.warps_deep, kWarpSize>(job_.x, share_.first_row, step,
                                                           to + job_.stage.x_scales);
      cutlass::arch::cpasync_barrier_arrive_noinc(filled(index));
    }
  }

  const Job<Weights>& job_;
  const Share<kTile>& share_;
  const Maps& maps_;
  Ring ring_;
  bool leads_ = cute::elect_one_sync() != 0;
};

// A block that has its SM to itself takes a whole warpgroup for loading, so that it can hand that
// one's registers to the others.
constexpr int threads_of(const Tile& tile) {
  return kThreads + (tile.blocks_per_sm() == 1 ? 4 : 1) * kWarpSize;
}

// The tiles of a decode step keep to the registers of three blocks, so that one fits beside a block
// of decode attention. That saves an H100 4% of such a step.
constexpr int register_shares_of(const Tile& tile) {
  return tile.rows == kMmaRows ? 3 : tile.blocks_per_sm();
}

template <typename Panels>
__global__ void __launch_bounds__(threads_of(Panels::kTile), register_shares_of(Panels::kTile))
    panel_gemm(const __grid_constant__ Job<typename Panels::Weights> job,
               const __grid_constant__ Maps maps) {
  constexpr Tile kTile = Panels::kTile;
  constexpr bool kMovesRegisters = kTile.blocks_per_sm() == 1;
  extern __shared__ __align__(kSwizzleBytes) std::byte shared[];
  const int stages = job.plan.stages;
  auto* barriers =
      reinterpret_cast<Barrier*>(shared + max(stages * job.stage.bytes, kTile.sum_bytes()));
  const Ring ring{shared, barriers, barriers + kMaxStages,
                  reinterpret_cast<bool*>(barriers + 2 * kMaxStages)};
  const Share<kTile> share(job);
  if (share.rows <= 0) return;
  const Range steps = share.steps(job.problem);

  if (threadIdx.x < stages) {
    ring.filled[threadIdx.x].init(Loader<Panels>::kCopiesScales ? 1 + kWarpSize : 1);
    ring.emptied[threadIdx.x].init(kWarps);
    *ring.rows_ready = false;
    cutlass::arch::fence_barrier_init();
  }
  __syncthreads();

  if (share.warp >= kWarps) {
    if constexpr (kMovesRegisters) cutlass::arch::warpgroup_reg_dealloc<40>();
    if (share.warp == kWarps) Loader<Panels>(job, share, maps, ring).run(steps);
  } else {
    if constexpr (kMovesRegisters) cutlass::arch::warpgroup_reg_alloc<232>();
    const Panels panels(job, share);
    typename Panels::Totals totals;
    Cursor cursor;
    await_previous_kernel();
    if (threadIdx.x == 0) *ring.rows_ready = true;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step, cursor.advance(stages)) {
      ring.filled[cursor.index].wait(cursor.lap);
      panels.multiply(shared + cursor.index * job.stage.bytes, totals);
      __syncwarp();
      if (lane_index() == 0) ring.emptied[cursor.index].arrive();
    }
    Finisher<SumOf<typename Panels::Element>, kTile>(job.output, share, shared).run(totals.values);
  }
}

template <typename Panels>
void run(const Job<typename Panels::Weights>& job, const Launcher& launcher) {
  const Tile& tile = job.plan.tile;
  const int x_rows = std::min(tile.rows, job.problem.rows);
  Maps maps{.stage_bytes =
                job.stage.x + tile.warps_deep * job.problem.x_lines * x_rows * kLineBytes};
  if (job.problem.units > 0) {
    maps.x = map_lines(job.x.values, x_rows);
    map_weights(job, maps);
  }
  Grid grid = job.grid(launcher);
  grid.threads = threads_of(tile);
  if (grid.blocks.y == 1 && job.blocks == nullptr) {
    maps.early_blocks = std::min<int>(grid.blocks.x * grid.blocks.z,
                                      tile.blocks_per_sm() * launcher.limits().sm_count);
    maps.period_ns = early_load_period_ns(std::int64_t{maps.early_blocks} * job.stage.x);
  }
  launch("multiplying panels", panel_gemm<Panels>, grid, launcher, job, maps);
}

}  // namespace weft::cuda::panel::hopper
