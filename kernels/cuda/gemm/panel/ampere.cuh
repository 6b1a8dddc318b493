// The panel kernel for any GPU from Ampere on: all threads fill a ring in shared memory with
// cp.async, and meet once in each step.
#pragma once

#include "weft/kernels/cuda/gemm/panel/dense_panels.cuh"
#include "weft/kernels/cuda/gemm/panel/finish.cuh"

namespace weft::cuda::panel::ampere {

// A thread's part in copying kLines lines of kRows rows: the same 16 bytes of every few rows. Past
// the rows' end it writes zeros.
template <typename Element, int kRows, int kLines>
class LineCopier {
 public:
  __device__ LineCopier(const Matrix& matrix, int first_row, int line_rows)
      : row_bytes_(matrix.cols * sizeof(Element)),
        rows_(matrix.rows - first_row - own_row()),
        first_line_(piece() / kLinePieces * line_rows + own_row()),
        stride_(matrix.stride * sizeof(Element)),
        from_(static_cast<const std::byte*>(matrix.data) + (first_row + own_row()) * stride_) {}

  __device__ void fetch(int step, std::uint32_t area) const {
    const int offset = (step * kPieces + piece()) * kChunkBytes;
    const bool present = offset < row_bytes_;
    const std::byte* from = from_ + (present ? offset : 0);
#pragma unroll
    for (int rows = 0; rows < kRows; rows += kRowsAtOnce, from += kRowsAtOnce * stride_) {
      if (rows >= rows_ || (kRows < kRowsAtOnce && own_row() >= kRows)) continue;
      copy_chunk_async(
          area + swizzled(first_line_ + rows % 8, piece() % kLinePieces) + rows / 8 * kSwizzleBytes,
          from, present);
    }
  }

 private:
  static constexpr int kLinePieces = kLineBytes / kChunkBytes;
  static constexpr int kPieces = kLines * kLinePieces;
  static constexpr int kRowsAtOnce = kThreads / kPieces;

  __device__ static int piece() { return threadIdx.x % kPieces; }
  __device__ static int own_row() { return threadIdx.x / kPieces; }

  int row_bytes_;
  int rows_;  // From this thread's first one on.
  int first_line_;
  std::int64_t stride_;
  const std::byte* from_;
};

template <typename Panels, typename Weights = typename Panels::Weights>
class WeightCopier {
 public:
  static constexpr Tile kTile = Panels::kTile;
  using Element = typename Panels::Element;

  __device__ WeightCopier(const Job<Rows>& job, const Share<kTile>& share, const Panels& /*panels*/)
      : job_(job), share_(share), lines_(job.w.values, share.first_weight_row(), kTile.cols()) {}

  __device__ void fetch(int step, std::uint32_t stage) const {
    lines_.fetch(step, stage);
    if constexpr (std::is_same_v<Element, __nv_fp8_e4m3>) {
      copy_scales<kTile.cols(), kTile.warps_deep, kThreads>(job_.w, share_.first_weight_row(), step,
                                                            stage + job_.stage.scales);
      copy_scales<kTile.rows, kTile.warps_deep, kThreads>(job_.x, share_.first_row, step,
                                                          stage + job_.stage.x_scales);
    }
  }

 private:
  const Job<Rows>& job_;
  const Share<kTile>& share_;
  LineCopier<Element, kTile.cols(), kTile.warps_deep * sizeof(Element)> lines_;
};

// A warp copies its own units. Each lane takes 16 bytes of every tile, and of the scales or zeros.
template <typename Panels>
class WeightCopier<Panels, PackedWeights> {
 public:
  static constexpr Tile kTile = Panels::kTile;

  __device__ WeightCopier(const Job<PackedWeights>& job, const Share<kTile>& share,
                          const Panels& panels)
      : job_(job), panels_(panels), deep_(share.deep) {
    const PackedWeights& w = job.w;
    const Problem& problem = job.problem;
    const bool zeros = offset() >= problem.scale_bytes;
    const int scale_offset = offset() - (zeros ? problem.scale_bytes : 0);
    copies_scales_ = scale_offset < problem.scale_bytes && (!zeros || problem.has_zeros) &&
                     (!problem.same_scales || deep_ == 0);
    scale_shift_ = scale_offset + (zeros ? job.stage.zeros - job.stage.scales : 0);
#pragma unroll
    for (int p = 0; p < Panels::kPanels; ++p) {
      const int panel = min(share.first_panel() + share.panel + p, w.panels() - 1);
      codes_[p] = reinterpret_cast<const std::byte*>(w.codes + panel * w.panel_words()) + offset();
      scales_[p] = static_cast<const std::byte*>(zeros ? w.zeros : w.scales) +
                   panel * w.panel_scales() * sizeof(typename Panels::Element) + scale_offset;
    }
  }

  __device__ void fetch(int step, std::uint32_t stage) const {
    const int unit = step * kTile.warps_deep + deep_;
    if (unit >= job_.problem.units) return;
    const int scale_offset = job_.problem.same_scales ? 0 : unit * job_.problem.scale_bytes;
#pragma unroll
    for (int p = 0; p < Panels::kPanels; ++p) {
      const std::byte* codes = codes_[p] + unit * Panels::kCodeBytes;
#pragma unroll
      for (int tile = 0; tile < Panels::kCodeBytes; tile += kWarpSize * kChunkBytes) {
        copy_chunk_async(stage + panels_.codes_of(p) + offset() + tile, codes + tile, true);
      }
      if (copies_scales_) {
        copy_chunk_async(stage + panels_.scales_of(p) + scale_shift_, scales_[p] + scale_offset,
                         true);
      }
    }
  }

 private:
  __device__ static int offset() { return lane_index() * kChunkBytes; }

  const Job<PackedWeights>& job_;
  const Panels& panels_;
  int deep_;
  bool copies_scales_;
  int scale_shift_;
  const std::byte* codes_[Panels::kPanels];
  const std::byte* scales_[Panels::kPanels];
};

// Until the oldest step in the ring has arrived.
__device__ inline void await_step(int stages) {
  static_assert(kMaxAmpereStages == 4);
  if (stages == 4) return await_copies<2>();
  stages == 3 ? await_copies<1>() : await_copies<0>();
}

template <typename Panels>
__global__ void __launch_bounds__(kThreads, Panels::kTile.blocks_per_sm())
    panel_gemm(const __grid_constant__ Job<typename Panels::Weights> job) {
  using Element = typename Panels::Element;
  constexpr Tile kTile = Panels::kTile;
  extern __shared__ __align__(kSwizzleBytes) std::byte shared[];
  const Share<kTile> share(job);
  if (share.rows <= 0) return;
  const Range steps = share.steps(job.problem);
  const int stages = job.plan.stages;
  const Panels panels(job, share);
  const WeightCopier<Panels> weights(job, share, panels);
  const LineCopier<Element, kTile.rows, kTile.warps_deep * sizeof(Element)> x(
      job.x.values, share.first_row, job.stage.line_rows);
  const auto fetch = [&](int step, int index) {
    if (step < steps.end) {
      const std::uint32_t stage = shared_address(shared) + index * job.stage.bytes;
      weights.fetch(step, stage);
      x.fetch(step, stage + job.stage.x);
    }
    commit_copies();
  };

  await_previous_kernel();
  admit_next_kernel();
#pragma unroll 1
  for (int i = 0; i < stages - 1; ++i) fetch(steps.begin + i, i);
  typename Panels::Totals totals;
#pragma unroll 1
  for (int step = steps.begin, full = 0, free = stages - 1; step < steps.end; ++step) {
    await_step(stages);
    __syncthreads();
    fetch(step + stages - 1, free);
    if (step * kTile.warps_deep + share.deep < job.problem.units) {
      panels.multiply(shared + full * job.stage.bytes, totals);
    }
    free = full;
    full = full + 1 < stages ? full + 1 : 0;
  }
  Finisher<SumOf<Element>, kTile>(job.output, share, shared).run(totals.values);
}

template <typename Panels>
void run(const Job<typename Panels::Weights>& job, const Launcher& launcher) {
  launch("multiplying panels", panel_gemm<Panels>, job.grid(launcher), launcher, job);
}

}  // namespace weft::cuda::panel::ampere
