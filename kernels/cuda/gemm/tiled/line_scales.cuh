// FP8 with scales per group in the tiled kernel. A group is one line of K, so every step's sums are
// scaled and added in float32.
#pragma once

#include "weft/kernels/cuda/gemm/tiled/multiplier.cuh"

namespace weft::cuda::tiled {

static_assert(kScaleGroup == kLineBytes);

// The scales of x pass through the outboxes, which are idle meanwhile, a batch of steps in each.
template <int kRows>
class LineScales {
 public:
  __device__ LineScales(const Warpgroup<kRows>& group, const Piece& piece)
      : group_(group), piece_(piece) {}

  __device__ void multiply(Multiplier<DType::kF8, kRows>& multiplier,
                           Sums<DType::kF8, kRows>& sums) const {
    const int depth = group_.job.plan.depth;
    const float* upper = group_.job.op.w.scales + group_.weight_row(piece_, 0) * depth;
    const float* lower = group_.job.op.w.scales + group_.weight_row(piece_, 1) * depth;
#pragma unroll
    for (float& sum : sums) sum = 0;
    group_.drain_outboxes();
    group_.meet();
    fetch(0);
#pragma unroll 1
    for (int i = 0; i < piece_.steps.size(); ++i) {
      const float w_scales[] = {upper[piece_.steps.begin + i], lower[piece_.steps.begin + i]};
      Sums<DType::kF8, kRows> part;
      multiplier.multiply_run(1, part);
      if (i % kBatch == 0) {
        await_copies<0>();
        group_.meet();
        fetch(i + kBatch);
      }
      const auto* pairs = reinterpret_cast<const float2*>(x_scales(i)) + lane_index() % 4;
#pragma unroll
      for (int j = 0; j < kRows / 2; j += 2) {
        const float2 pair = pairs[j / 4 * 4];
        sums[j] = fmaf(part[j], pair.x * w_scales[j / 2 % 2], sums[j]);
        sums[j + 1] = fmaf(part[j + 1], pair.y * w_scales[j / 2 % 2], sums[j + 1]);
      }
    }
    group_.meet();
  }

 private:
  static constexpr int kBatch = 8;
  static constexpr int kPitch = kRows + 4;  // Spreads a row's steps over the banks.
  static_assert(kBatch * kPitch * sizeof(float) <= Tile{kRows}.outbox_bytes());

  // Steps count from the piece's first.
  __device__ float* x_scales(int step) const {
    std::byte* outbox = group_.shared.outbox(group_.index, step / kBatch % 2);
    return reinterpret_cast<float*>(outbox) + step % kBatch * kPitch;
  }

  __device__ void fetch(int first_step) const {
    const int step = first_step + group_.thread() % kBatch;
    if (step < piece_.steps.size()) {
      const float* from = group_.job.op.x.scales + piece_.steps.begin + step;
#pragma unroll 1
      for (int row = group_.thread() / kBatch; row < kRows; row += kGroupThreads / kBatch) {
        copy_word_async(shared_address(x_scales(step) + row),
                        from + group_.x_row(piece_, row) * group_.job.plan.depth);
      }
    }
    commit_copies();
  }

  const Warpgroup<kRows>& group_;
  const Piece& piece_;
};

}  // namespace weft::cuda::tiled
