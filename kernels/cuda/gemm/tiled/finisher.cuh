// What a warpgroup of the tiled kernel does with its sums: it adds up the splits, computes
// x_scale * (w_scale * (sum - x_zero * w_sum)) + bias, perhaps applies the gate, and has the copy
// engine store the result.
#pragma once

#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "weft/kernels/cuda/elements.cuh"
#include "weft/kernels/cuda/gemm/tiled/multiplier.cuh"
#include "weft/kernels/cuda/sigmoid_gate.cuh"

namespace weft::cuda::tiled {

// Unless kScaled, the sums need no scales.
template <DType kOperands, int kRows, bool kScaled>
class Finisher {
 public:
  __device__ explicit Finisher(const Warpgroup<kRows>& group) : group_(group) {}

  // Starts to fetch what finish() needs, before the tile is multiplied.
  __device__ void prepare(const Piece& piece) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int col = group_.weight_row(piece, i);
      w_scales_[i] = kScaled ? op_.w.scales[col] : 1;
      biases_[i] = op_.bias.data != nullptr ? load_float(op_.bias, 0, col) : 0;
    }
#pragma unroll
    for (int row = group_.thread(); kScaled && row < kRows; row += kGroupThreads) {
      copy_word_async(shared_address(group_.shared.scales(group_.index) + row),
                      op_.x.scales + group_.x_row(piece, row));
    }
    commit_copies();
  }

  __device__ void finish(const Piece& piece, Sums<kOperands, kRows>& sums) {
    await_copies<0>();
    if (job_.plan.splits > 1 && !add_up_splits(piece, sums)) return;
    if constexpr (kScaled) group_.meet();
    if constexpr (kOperands == DType::kI8) {
      if (op_.x.zeros != nullptr) subtract_zeros(piece, sums);
    }
    if constexpr (is_float(kOperands)) {
      if (op_.out.dtype == DType::kF32) return store_floats(piece, sums);
    }
    if (is_float(kOperands) ? kOperands == DType::kF16 : op_.out.dtype == DType::kF16) {
      job_.gated ? store<__half, true>(piece, sums) : store<__half, false>(piece, sums);
    } else {
      job_.gated ? store<__nv_bfloat16, true>(piece, sums)
                 : store<__nv_bfloat16, false>(piece, sums);
    }
  }

 private:
  static constexpr Tile kTile{kRows};
  using Sum = std::remove_extent_t<Sums<kOperands, kRows>>;
  struct alignas(16) Quad {
    Sum values[4];
  };

  // The split that ends last adds up all, in their order, so that nobody waits.
  __device__ bool add_up_splits(const Piece& piece, Sums<kOperands, kRows>& sums) const {
    constexpr int kQuads = kRows / 8;
    const int splits = job_.plan.splits;
    const int place = piece.tile * kGroups + group_.index;
    Quad* const quads = static_cast<Quad*>(job_.scratch) + place * splits * kQuads * kGroupThreads +
                        group_.thread();
    const auto quad = [&](int split, int i) -> Quad& {
      return quads[(split * kQuads + i) * kGroupThreads];
    };
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      quad(piece.split, i) = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
    }
    group_.meet();
    if (!group_.meet(group_.thread() == 0 && arrive_last(job_.counters + place, splits)))
      return false;

#pragma unroll
    for (Sum& sum : sums) sum = 0;
#pragma unroll(kRows <= 32 ? kMaxSplits : kRows <= 128 ? 2 : 1)
    for (int split = 0; split < splits; ++split) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) {
        const Quad part = quad(split, i);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[4 * i + j] += part.values[j];
      }
    }
    return true;
  }

  __device__ void subtract_zeros(const Piece& piece, Sums<kOperands, kRows>& sums) const {
    const int w_sums[] = {op_.w_sums[group_.weight_row(piece, 0)],
                          op_.w_sums[group_.weight_row(piece, 1)]};
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const int row = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
      sums[i] -= op_.x.zeros[group_.x_row(piece, row)] * w_sums[i % 4 / 2];
    }
  }

  // Straight from the registers: eight lanes fill a sector.
  __device__ void store_floats(const Piece& piece, const Sums<kOperands, kRows>& sums) const {
    const int row = piece.row_tile * kRows + lane_index() % 4 * 2;
    const int col = group_.first_weight_row(piece) + group_.warp() * 16 + lane_index() / 4;
    float* const corner = static_cast<float*>(op_.out.data) + row * op_.out.stride + col;
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const int down = i / 4 * 8 + i % 2;
      const int which = i % 4 / 2;
      if (row + down >= op_.out.rows || col + which * 8 >= op_.out.cols) continue;
      corner[down * op_.out.stride + which * 8] = sums[i] + biases_[which];
    }
  }

  template <typename Half, bool kGated>
  __device__ void store(const Piece& piece, const Sums<kOperands, kRows>& sums) {
    constexpr int kPitch = kGated ? kLineBytes / 2 : kLineBytes;
    const int first_byte = group_.first_weight_row(piece) / kGroupCols * kPitch;
#pragma unroll
    for (int first = 0; first < kRows; first += kTile.outbox_rows(), outbox_ ^= 1) {
      const int end = std::min(first + kTile.outbox_rows(), kRows);
      std::byte* outbox = group_.shared.outbox(group_.index, outbox_);
#pragma unroll
      for (int row = first; row < end; row += kRowUnit) {
        post<Half, kGated>(sums, row, outbox + (row - first) * kPitch);
      }
      cute::tma_store_fence();
      group_.drain_outboxes();  // Frees the other outbox.
      group_.meet();
      if (group_.thread() != 0) continue;
#pragma unroll
      for (int row = first; row < end; row += kRowUnit) {
        cute::SM90_TMA_STORE_2D::copy(&job_.out, outbox + (row - first) * kPitch, first_byte,
                                      piece.row_tile * kRows + row);
      }
      cute::tma_store_arrive();
    }
  }

  // Writes 16 rows to swizzled lines. stmatrix transposes each 8 x 8 values on the way.
  template <typename Half, bool kGated>
  __device__ void post(const Sums<kOperands, kRows>& sums, int row, std::byte* lines) const {
    float y[8];
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      const auto* scales =
          reinterpret_cast<const float2*>(group_.shared.scales(group_.index) + row);
      const float2 x_scales = kScaled ? scales[i / 4 * 4 + lane_index() % 4] : float2{1, 1};
      const int which = i / 2 % 2;
      const auto product = [&](int j) {
        return w_scales_[which] * static_cast<float>(sums[row / 2 + j]);
      };
      y[i] = fmaf(x_scales.x, product(i), biases_[which]);
      y[i + 1] = fmaf(x_scales.y, product(i + 1), biases_[which]);
    }
    const auto at = [&](int offset) -> cute::uint128_t& {
      return *reinterpret_cast<cute::uint128_t*>(lines + offset);
    };
    const int lane = lane_index();
    if constexpr (kGated) {
      const auto hidden = [&](int i) { return sigmoid_gated(job_.gate, y[i]) * y[i + 2]; };
      const int line = lane % 16;
      cute::SM90_U16x4_STSM_T::copy(
          pack<Half>(hidden(0), hidden(1)), pack<Half>(hidden(4), hidden(5)),
          at(line * kLineBytes / 2 + (group_.warp() ^ (line / 2 % 4)) * kChunkBytes));
    } else {
      const int line = lane / 16 * 8 + lane % 8;
      const int chunk = 2 * group_.warp() + lane / 8 % 2;
      cute::SM90_U16x8_STSM_T::copy(pack<Half>(y[0], y[1]), pack<Half>(y[2], y[3]),
                                    pack<Half>(y[4], y[5]), pack<Half>(y[6], y[7]),
                                    at(line * kLineBytes + (chunk ^ (line % 8)) * kChunkBytes));
    }
  }

  const Warpgroup<kRows>& group_;
  const Job& job_ = group_.job;
  const Gemm& op_ = job_.op;
  int outbox_ = 0;
  float w_scales_[2];
  float biases_[2];
};

}  // namespace weft::cuda::tiled
