// Batch-invariant attention splits every context into spans at fixed positions, and folds their
// results from the first to the last. So it makes no difference whether one block takes them in
// turn, as for a prefill, or several take them at once, as for a few rows that decode.
#pragma once

#include "weft/kernels/cuda/attention/warp_attention.cuh"

namespace weft::cuda::attention::hopper {

// An SM takes about 12 us for so many, and about 1 us to hand a tile's sums on to the next span.
inline constexpr int kSpanKeys = 1024;

struct Spans {
  int splits = 1;      // Blocks that may share the spans of a tile, which then has one row.
  int most_parts = 0;  // The spans of a query that `parts` has room for.
  // [query][most_parts][part_quads()]: a span's Softmax, and then its unnormalized output.
  float4* parts = nullptr;
  // [block][carry_quads()][thread]: the sums over the spans that a block has taken in turn.
  float4* carries = nullptr;

  static constexpr int part_quads(int head_size) { return 1 + head_size / 4; }
  static constexpr int carry_quads(int head_size) { return 1 + head_size / 8; }
  // Padding has one, in which it sees nothing.
  static constexpr Range of(Range keys) {
    return {keys.begin / kSpanKeys, std::max(ceil_div(keys.end, kSpanKeys), 1)};
  }

  constexpr bool are_shared(Range spans) const {
    return splits > 1 && spans.size() > 1 && spans.size() <= most_parts;
  }
  // Queries count through the heads of all rows.
  __device__ float4* part(int query, int index, int head_size) const {
    return parts + (std::int64_t{query} * most_parts + index) * part_quads(head_size);
  }
};

// Of the spans so far and the next one. The intrinsics keep compilers from fusing one use of it
// otherwise than another. A span that a query does not see changes none of its bits.
class Fold {
 public:
  __device__ Fold(Softmax earlier, Softmax later) {
    reference_ = fmaxf(earlier.reference, later.reference);
    earlier_ = fast_exp2(__fsub_rn(earlier.reference, reference_));
    later_ = fast_exp2(__fsub_rn(later.reference, reference_));
    sum_ = (*this)(earlier.sum, later.sum);
  }

  __device__ float operator()(float earlier, float later) const {
    return __fmaf_rn(earlier, earlier_, __fmul_rn(later, later_));
  }
  __device__ Softmax softmax() const { return {reference_, sum_}; }

 private:
  float reference_;
  float earlier_;
  float later_;
  float sum_;
};

// What turns a query's sums into its output. Padding has no keys.
__device__ inline float output_factor(Softmax softmax, float value_scale) {
  return softmax.sum == 0 ? 0 : __fdividef(value_scale, softmax.sum);
}

}  // namespace weft::cuda::attention::hopper
