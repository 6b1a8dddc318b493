// A warp's panels of a Gemm's weights. In a stage, the lines of the weights are [line of K][row],
// and the scales of both operands [unit][row].
//
// The tensor cores sum FP8 with about 14 bits, so each unit's sum is scaled and added in float32.
// That serves scales per group and per row alike.
#pragma once

#include "weft/kernels/cuda/gemm/panel/job.cuh"

namespace weft::cuda::panel {

template <typename T, typename Shape>
class DensePanels {
 public:
  static constexpr Tile kTile = Shape::kTile;
  static constexpr int kPanels = kTile.warp_panels;
  using Element = T;
  using Weights = Rows;
  using Totals = Sums<T, kTile.rows, kPanels, kTile.wgmma>;

  __device__ DensePanels(const Job<Weights>& job, const Share<kTile>& share)
      : job_(job),
        deep_(share.deep),
        first_line_(share.deep * kLines * kTile.cols() + share.panel * kPanelRows) {}

  __device__ void multiply(const std::byte* stage, Totals& totals) const {
    const int line_rows = kTile.wgmma ? kTile.rows : job_.stage.line_rows;
    Lines w{shared_address(stage), first_line_};
    Lines x{w.area + job_.stage.x, deep_ * kLines * line_rows};
    if constexpr (!std::is_same_v<T, __nv_fp8_e4m3>) {
#pragma unroll
      for (int line = 0; line < kLines; ++line, w.first += kTile.cols(), x.first += line_rows) {
#pragma unroll
        for (int slice = 0; slice < kLineSlices; slice += Batch<kPanels>::kSlices) {
          totals.add(load(w, slice), x, slice);
        }
      }
    } else {
      static_assert(kPanels == 1, "each sum is held twice");
      Totals sums;
      sums.add(load(w, 0), x, 0, true);
      add_scaled(stage, sums, totals.values[0]);
    }
  }

 private:
  static constexpr int kLines = kUnit * sizeof(T) / kLineBytes;

  __device__ static Batch<kPanels> load(Lines w, int first_slice) {
    Batch<kPanels> batch;
#pragma unroll
    for (int i = 0; i < batch.kSlices * kPanels; ++i) {
      batch.fragments[i / kPanels][i % kPanels] =
          w.load(i % kPanels * kPanelRows, lane_index() % 16,
                 (first_slice + i / kPanels) * 2 + lane_index() / 16);
    }
    return batch;
  }

  __device__ void add_scaled(const std::byte* stage, Totals& sums, float* totals) const {
    const float* w_scales =
        reinterpret_cast<const float*>(stage + job_.stage.scales) + first_line_ + lane_index() / 4;
    const float2* x_scales = reinterpret_cast<const float2*>(stage + job_.stage.x_scales) +
                             deep_ * kTile.rows / 2 + lane_index() % 4;
    const float upper = w_scales[0];
    const float lower = w_scales[8];
    sums.template settle<0>();
#pragma unroll
    for (int row = 0; row < kTile.rows; row += kMmaRows) {
      const float2 x = x_scales[row / 2];
      const float scales[] = {upper * x.x, upper * x.y, lower * x.x, lower * x.y};
#pragma unroll
      for (int i = 0; i < 4; ++i) totals[row / 2 + i] += sums.values[0][row / 2 + i] * scales[i];
    }
  }

  const Job<Weights>& job_;
  int deep_;
  int first_line_;
};

// Starts to copy a step's scales of kRows rows, with kCopiers threads.
template <int kRows, int kUnits, int kCopiers>
__device__ void copy_scales(const Rows& from, int first_row, int step, std::uint32_t to) {
#pragma unroll
  for (int first = 0; first < kRows * kUnits; first += kCopiers) {
    const int index = first + threadIdx.x % kCopiers;
    const int row = first_row + index % kRows;
    const int groups = from.scales_per_row();
    // Past the end the sums are 0, and any scale serves.
    const int group = min(step * kUnits + index / kRows, groups - 1);
    if (index >= kRows * kUnits || row >= from.values.rows) continue;
    copy_word_async(to + index * 4, from.scales + row * groups + group);
  }
}

}  // namespace weft::cuda::panel
