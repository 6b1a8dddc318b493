// The arithmetic: a warpgroup's 64 queries meet tiles of keys and values through wgmma, under an
// online softmax. A lane holds a quarter of the columns of two queries, its "slots".
#pragma once

#include <utility>

#include "weft/kernels/cuda/attention/hopper/queries.cuh"
#include "weft/kernels/cuda/attention/hopper/spans.cuh"

namespace weft::cuda::attention::hopper {

template <typename F>
class GroupAttention {
  static constexpr int kHeadSize = F::kHeadSize;
  static constexpr int kSlices = kHeadSize / 16;
  static constexpr int kStepKeys = Tiling<F>::kStepKeys;
  static constexpr int kTileLineBytes = Tiling<F>::kTileLineBytes;
  static constexpr bool kHoldsQueries = Tiling<F>::kHoldsQueries;
  using Query = typename F::Query;
  // FP8 widens to float16 in one instruction and to bfloat16 in four, so the queries go over to
  // that too. On an H100, 4,096 tokens with 32/8 heads of 128 then take 217 us in place of 244.
  using Operand = typename F::Value;
  static constexpr bool kConvertsQueries = !std::is_same_v<Query, Operand>;

 public:
  __device__ explicit GroupAttention(const PostedQueries& posted) : posted_(posted) {}

  __device__ static int query_of(int slot) { return lane_index() / 4 + 8 * slot; }

  __device__ void load_queries() { held_.load(posted_); }

  // Readies the queries just posted or loaded, and leaves what finish() needs of the earlier ones.
  // The group's warps must meet before they score.
  __device__ void prepare(float score_scale) {
    scales_[0] = scales_[1] = score_scale;
    if constexpr (kConvertsQueries) convert_to_half<kSlices>(queries(), scales_);
    if constexpr (!kHoldsQueries) cutlass::arch::fence_view_async_shared();
  }

  // Starts scores = queries * transpose(keys).
  __device__ void start_scoring(Lines keys) {
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kSlices; ++k) {
      const int offset = k / kLineSlices * kTileLineBytes + k % kLineSlices * kMmaBytes;
      multiply<Operand, Major::K>(queries().operand(k), describe(keys, offset), k == 0, scores_,
                                  std::make_index_sequence<kStepKeys / 2>());
    }
    cute::warpgroup_commit_batch();
  }

  // Starts out += weights * values, from zeros if `afresh`.
  __device__ void start_mixing(Lines values, bool afresh) {
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kStepKeys / 16; ++k) {
      multiply<Operand, Major::MN>(weights_[k], describe(values, 16 * k * kLineBytes),
                                   afresh && k == 0, out_,
                                   std::make_index_sequence<kHeadSize / 2>());
    }
    cute::warpgroup_commit_batch();
  }

  // Waits for all that was started.
  __device__ void settle() {
    cute::warpgroup_wait<0>();
#pragma unroll
    for (int i = 0; i < kStepKeys / 2; ++i) cute::warpgroup_fence_operand(scores_[i]);
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; ++i) cute::warpgroup_fence_operand(out_[i]);
  }

  // `bias_of(key)` is the query's towards the keys from `key` on, counted from the step's first.
  template <typename BiasOf>
  __device__ void apply_rule(const Attention& op, int slot, BiasOf bias_of) {
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) visit(i / 2 * 8 + i % 2, of_slot(scores_, slot, i));
    };
    ScoreRule(op, scales_[slot]).apply([&] { return bias_of(lane_index() % 4 * 2); }, for_each);
  }

  // Hides all but `visible` from a query. Keys count from the step's first.
  __device__ void mask(int slot, Range visible) {
    const unsigned seen = columns_before(visible.end) & ~columns_before(visible.begin);
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) {
      if ((seen >> i & 1) == 0) of_slot(scores_, slot, i) = -INFINITY;
    }
  }

  // Begins the softmax of new queries, before their first scores are weighed.
  __device__ void begin() {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) softmaxes_[slot] = {peak_of(slot, Softmax().reference), 0};
  }

  // Turns scores into weights. It does not look for their peak first: the weights' sum shows when a
  // reference was too low, which is seldom, and the scores are still there to be weighed again.
  __device__ void weigh() {
    float sums[2] = {weigh(0), weigh(1)};
    if (__any_sync(kAllLanes, fmaxf(sums[0], sums[1]) > kMostWeight)) [[unlikely]] {
#pragma unroll
      for (int slot = 0; slot < 2; ++slot) {
        // Decided per query, so that its result does not depend on its neighbours.
        const unsigned lanes = __ballot_sync(kAllLanes, sums[slot] > kMostWeight);
        raise_reference(slot, (lanes >> (lane_index() / 4 * 4) & 0xF) != 0);
        sums[slot] = weigh(slot);
      }
    }
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) softmaxes_[slot].sum += sums[slot];
  }

  // After the last step, and before any of the following.
  __device__ void add_up_lanes() {
#pragma unroll
    for (Softmax& softmax : softmaxes_) {
      softmax.sum += __shfl_xor_sync(kAllLanes, softmax.sum, 1);
      softmax.sum += __shfl_xor_sync(kAllLanes, softmax.sum, 2);
    }
  }

  // `carry` is this thread's first quad among Spans::carries.
  __device__ void leave_carry(float4* carry) const {
    *carry = {softmaxes_[0].reference, softmaxes_[0].sum, softmaxes_[1].reference,
              softmaxes_[1].sum};
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; i += 4) {
      carry[(1 + i / 4) * kAttendingThreads] = {out_[i], out_[i + 1], out_[i + 2], out_[i + 3]};
    }
  }

  __device__ void fold_in(const float4* carry) {
    const float4 both = *carry;
    const Fold upper({both.x, both.y}, softmaxes_[0]);
    const Fold lower({both.z, both.w}, softmaxes_[1]);
    softmaxes_[0] = upper.softmax();
    softmaxes_[1] = lower.softmax();
#pragma unroll
    for (int i = 0; i < kHeadSize / 2; i += 4) {
      const float4 earlier = carry[(1 + i / 4) * kAttendingThreads];
      out_[i] = upper(earlier.x, out_[i]);
      out_[i + 1] = upper(earlier.y, out_[i + 1]);
      out_[i + 2] = lower(earlier.z, out_[i + 2]);
      out_[i + 3] = lower(earlier.w, out_[i + 3]);
    }
  }

  // part_of(query) is its place among Spans::parts, or null.
  template <typename PartOf>
  __device__ void leave_parts(PartOf part_of) {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      float4* part = part_of(query_of(slot));
      if (part == nullptr) continue;
      if (lane_index() % 4 == 0) *reinterpret_cast<Softmax*>(part) = softmaxes_[slot];
      float2* pairs = reinterpret_cast<float2*>(part + 1) + lane_index() % 4;
#pragma unroll
      for (int i = 0; i < kHeadSize / 4; i += 2) {
        pairs[2 * i] = {of_slot(out_, slot, i), of_slot(out_, slot, i + 1)};
      }
    }
  }

  // Lays out each line of the warp's results in `rows`, and then calls take(line).
  template <typename Take>
  __device__ void finish(float value_scale, Lines rows, Take take) {
    const float factors[] = {output_factor(softmaxes_[0], value_scale),
                             output_factor(softmaxes_[1], value_scale)};
#pragma unroll
    for (int k = 0; k < kSlices; ++k) {
      Fragment slice;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* pair = &out_[8 * k + 2 * i];
        slice.pairs[i] = pack<Query>(pair[0] * factors[i % 2], pair[1] * factors[i % 2]);
      }
      const int chunk = k % kLineSlices * 2 + lane_index() / 16;
      store_fragment(slice, rows.address + Lines::offset_of(lane_index() % 16, chunk));
      if ((k + 1) % kLineSlices != 0 && k + 1 < kSlices) continue;
      __syncwarp();
      take(k / kLineSlices);
      __syncwarp();
    }
  }

 private:
  static constexpr int kLaneKeys = kStepKeys / 4;  // Of one query.
  static constexpr float kMostWeight = 0x1p15F;    // Safe in float16.

  __device__ auto& queries() {
    if constexpr (kHoldsQueries) {
      return held_;
    } else {
      return posted_;
    }
  }

  // The i-th of a lane's columns of a query, which is column i / 2 * 8 + lane % 4 * 2 + i % 2.
  __device__ static float& of_slot(float* sums, int slot, int i) {
    return sums[i / 2 * 4 + 2 * slot + i % 2];
  }

  // A bit for each of those that come before `column`.
  __device__ static unsigned columns_before(int column) {
    static_assert(kLaneKeys <= 32);
    const int past_first = max(column - lane_index() % 4 * 2, 0);
    return __funnelshift_lc(~0U, 0, past_first / 8 * 2 + min(past_first % 8, 2));
  }

  __device__ static std::uint64_t describe(Lines tile, int offset) {
    return describe_lines(tile.address, offset, kTileLineBytes);
  }

  // The query's highest scaled score, or `least`.
  __device__ float peak_of(int slot, float least) {
    float peaks[2] = {of_slot(scores_, slot, 0), of_slot(scores_, slot, 1)};
#pragma unroll
    for (int i = 2; i < kLaneKeys; ++i) {
      peaks[i % 2] = fmaxf(peaks[i % 2], of_slot(scores_, slot, i));
    }
    return fmaxf(quad_max(fmaxf(peaks[0], peaks[1])) * scales_[slot], least);
  }

  __device__ void raise_reference(int slot, bool wanted) {
    Softmax& softmax = softmaxes_[slot];
    const float peak = peak_of(slot, softmax.reference);
    const float reference = wanted ? peak : softmax.reference;
    const float decay = fast_exp2(softmax.reference - reference);
    softmax = {reference, softmax.sum * decay};
#pragma unroll
    for (int i = 0; i < kHeadSize / 4; ++i) of_slot(out_, slot, i) *= decay;
  }

  // Returns the sum of the lane's weights. Scores have the layout of an A operand, so they stay in
  // their lane.
  __device__ float weigh(int slot) {
    const auto weight = [&](int i) {
      return fast_exp2(fmaf(of_slot(scores_, slot, i), scales_[slot], -softmaxes_[slot].reference));
    };
    float sum = 0;
#pragma unroll
    for (int pair = 0; pair < kLaneKeys / 2; ++pair) {
      const float x = weight(2 * pair);
      const float y = weight(2 * pair + 1);
      sum += x + y;
      weights_[pair / 2].pairs[pair % 2 * 2 + slot] = pack<Operand>(x, y);
    }
    return sum;
  }

  PostedQueries posted_;
  HeldQueries<kSlices> held_;  // Unused unless kHoldsQueries.
  float scores_[kStepKeys / 2] = {};
  Fragment weights_[kStepKeys / 16];
  float out_[kHeadSize / 2] = {};
  float scales_[2];       // From scores to exponents of 2.
  Softmax softmaxes_[2];  // The sums cover this lane's columns only.
};

}  // namespace weft::cuda::attention::hopper
