// The end of the panel kernel: the sums of all warps and blocks that shared a tile's K are added in
// a fixed order, scaled and stored.
#pragma once

#include <cooperative_groups.h>

#include "weft/kernels/cuda/elements.cuh"
#include "weft/kernels/cuda/gemm/panel/job.cuh"

namespace weft::cuda::panel {

inline constexpr int kQuad = 4;

// The sums of adjacent columns.
template <typename Sum>
struct alignas(kQuad * sizeof(Sum)) Quad {
  Sum values[kQuad] = {};

  __device__ void operator+=(const Quad other) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) values[i] += other.values[i];
  }
};

// Stores one quad of columns, for any row.
class QuadWriter {
 public:
  __device__ QuadWriter(const Output& output, int col, int skipped_weight_rows)
      : output_(output), col_(col) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const int at = min(col + i, output.out.cols - 1);
      biases_[i] = output.bias.data != nullptr ? load_float(output.bias, 0, at) : 0;
      w_scales_[i] = output.w_scales != nullptr ? output.w_scales[skipped_weight_rows + at] : 1;
      w_sums_[i] = output.x_zeros != nullptr ? output.w_sums[skipped_weight_rows + at] : 0;
    }
  }

  __device__ void store(int row, Quad<float> sums) const {
#pragma unroll
    for (int i = 0; i < kQuad; ++i)
      sums.values[i] = fmaf(sums.values[i], output_.factor, biases_[i]);
    store_floats(row, sums.values);
  }

  __device__ void store(int row, const Quad<int>& sums) const {
    float values[kQuad];
    if (output_.out.dtype == DType::kI32) {
      std::int32_t* to = static_cast<std::int32_t*>(output_.out.data) + row * output_.out.stride;
      for_each_col([&](int i) { to[col_ + i] = sums.values[i]; });
      return;
    }
    const float x_scale = output_.x_scales[row];
    const int x_zero = output_.x_zeros != nullptr ? output_.x_zeros[row] : 0;
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      // Rounded as in the tiled kernel, so a row's result does not depend on its batch.
      const auto sum = static_cast<float>(sums.values[i] - x_zero * w_sums_[i]);
      values[i] = fmaf(x_scale, w_scales_[i] * sum, biases_[i]);
    }
    store_floats(row, values);
  }

 private:
  template <typename Visit>
  __device__ void for_each_col(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      if (col_ + i < output_.out.cols) visit(i);
    }
  }

  __device__ void store_floats(int row, const float* values) const {
    const Matrix& out = output_.out;
    auto* halves = static_cast<std::uint16_t*>(out.data) + row * out.stride + col_;
    if (out.dtype == DType::kF32 || col_ + kQuad > out.cols ||
        reinterpret_cast<std::uintptr_t>(halves) % sizeof(uint2) != 0) {
      return for_each_col([&](int i) { store_float(out, row, col_ + i, values[i]); });
    }
    const auto pair = [&](int i) {
      return out.dtype == DType::kF16 ? pack<__half>(values[i], values[i + 1])
                                      : pack<__nv_bfloat16>(values[i], values[i + 1]);
    };
    *reinterpret_cast<uint2*>(halves) = {pair(0), pair(2)};
  }

  const Output& output_;
  int col_;
  float biases_[kQuad];
  float w_scales_[kQuad];
  int w_sums_[kQuad];
};

// A thread keeps one quad of columns.
template <typename Sum, Tile kTile>
class Finisher {
 public:
  __device__ Finisher(const Output& output, const Share<kTile>& share, std::byte* shared)
      : output_(output),
        shared_(reinterpret_cast<Quad<Sum>*>(shared)),
        first_row_(share.first_row),
        rows_(share.rows),
        writer_(output, share.first_col() + quad() * kQuad, share.skipped_weight_rows) {}

  __device__ void run(const Sum (&sums)[kTile.warp_panels][kTile.rows / 2]) const {
    const bool through_scratch = output_.scratch != nullptr;
    const int peers = through_scratch ? 1 : gridDim.x;
#pragma unroll
    for (int first = 0; first < kTile.rows; first += kPassRows) {
      if (first >= rows_) break;
      __syncthreads();
      publish(sums, first);
      meet(peers);
      const int end = min(first + kPassRows, rows_);
      for (int row = first + own_row() * peers + blockIdx.x % peers; row < end;
           row += kRowsAtOnce * peers) {
        const Quad<Sum> total = add_up(row - first, peers);
        if (through_scratch) {
          in_scratch(blockIdx.x, row) = total;
        } else {
          writer_.store(first_row_ + row, total);
        }
      }
      if (peers > 1) meet(peers);
    }
    if (through_scratch) finish_if_last();
  }

 private:
  static constexpr int kQuads = kTile.cols() / kQuad;
  static constexpr int kPitch = kTile.sum_pitch() / kQuad;
  static constexpr int kPassRows = kTile.pass_rows();
  static constexpr int kRowsAtOnce = kThreads / kQuads;

  __device__ static int quad() { return threadIdx.x % kQuads; }
  __device__ static int own_row() { return threadIdx.x / kQuads; }
  __device__ static int tile_index() { return blockIdx.z * gridDim.y + blockIdx.y; }

  // The fences concern shared memory alone. A cluster's usual barrier would also wait for the
  // stores to the output, which takes a microsecond.
  __device__ static void meet([[maybe_unused]] int peers) {
#if __CUDA_ARCH__ >= 900
    if (peers > 1) {
      asm volatile(
          "fence.release.sync_restrict::shared::cta.cluster;"
          "barrier.cluster.arrive.relaxed;"
          "barrier.cluster.wait;" ::
              : "memory");
      return;
    }
#endif
    __syncthreads();
  }

  __device__ void publish(const Sum (&sums)[kTile.warp_panels][kTile.rows / 2], int first) const {
    const int warp = threadIdx.x / kWarpSize;
    Sum* const corner =
        shared_->values +
        (warp / kTile.warps_across() * kPassRows + lane_index() % 4 * 2) * kTile.sum_pitch() +
        warp % kTile.warps_across() * kTile.warp_panels * kPanelRows + lane_index() / 4;
#pragma unroll
    for (int p = 0; p < kTile.warp_panels; ++p) {
#pragma unroll
      for (int i = 0; i < kPassRows / 2; ++i) {
        corner[(i / 4 * kMmaRows + i % 2) * kTile.sum_pitch() + p * kPanelRows + i % 4 / 2 * 8] =
            sums[p][first / 2 + i];
      }
    }
  }

  __device__ Quad<Sum> add_up(int row, [[maybe_unused]] int peers) const {
    const auto of_block = [&](const Quad<Sum>* from) {
      Quad<Sum> total;
#pragma unroll
      for (int deep = 0; deep < kTile.warps_deep; ++deep) {
        total += from[(deep * kPassRows + row) * kPitch + quad()];
      }
      return total;
    };
#if __CUDA_ARCH__ >= 900
    if (peers > 1) {
      constexpr int kPeersAtOnce = std::min(8 / kTile.warps_deep, 4);
      Quad<Sum> total;
      // Unconditional, so that all loads are in flight at once.
#pragma unroll
      for (int peer = 0; peer < kMaxSplits; peer += kPeersAtOnce) {
        if (peer >= peers) break;
        Quad<Sum> parts[kPeersAtOnce];
#pragma unroll
        for (int i = 0; i < kPeersAtOnce; ++i) {
          parts[i] = of_block(cooperative_groups::cluster_group::map_shared_rank(
              shared_, min(peer + i, peers - 1)));
        }
#pragma unroll
        for (int i = 0; i < kPeersAtOnce; ++i) total += peer + i < peers ? parts[i] : Quad<Sum>{};
      }
      return total;
    }
#endif
    return of_block(shared_);
  }

  __device__ Quad<Sum>& in_scratch(int split, int row) const {
    const int block = tile_index() * gridDim.x + split;
    return static_cast<Quad<Sum>*>(output_.scratch)[(block * kTile.rows + row) * kQuads + quad()];
  }

  __device__ void finish_if_last() const {
    __syncthreads();
    const bool last = threadIdx.x == 0 && arrive_last(output_.counters + tile_index(), gridDim.x);
    if (__syncthreads_or(last) == 0) return;
    // Several rows are loaded before the first store, which might alias them.
    constexpr int kBatch = std::clamp(kTile.rows / kRowsAtOnce, 1, 4);
    for (int first = own_row(); first < rows_; first += kBatch * kRowsAtOnce) {
      Quad<Sum> totals[kBatch];
#pragma unroll 4
      for (int split = 0; split < gridDim.x; ++split) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          totals[i] += in_scratch(split, min(first + i * kRowsAtOnce, rows_ - 1));
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + i * kRowsAtOnce;
        if (row < rows_) writer_.store(first_row_ + row, totals[i]);
      }
    }
  }

  const Output& output_;
  Quad<Sum>* shared_;
  int first_row_;
  int rows_;
  QuadWriter writer_;
};

}  // namespace weft::cuda::panel
