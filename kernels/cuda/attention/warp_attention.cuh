// The arithmetic of both kernels: one warp's queries meet tiles of keys and values on the tensor
// cores, under an online softmax (Dao et al., FlashAttention).
#pragma once

#include <cfloat>
#include <cmath>
#include <numbers>

#include "weft/kernels/cuda/attention/tiles.cuh"
#include "weft/kernels/cuda/mma.cuh"

namespace weft::cuda::attention {

// A softmax over some of the keys, whose weights are exp2(score - reference).
struct alignas(8) Softmax {
  // Finite, so that a query whose keys were all masked so far needs no special case.
  float reference = -FLT_MAX;
  float sum = 0;

  // A query without keys is padding, whose output is zeros.
  __device__ float normalizer() const { return sum == 0 ? 0 : 1 / sum; }
};

// For 16 * kRowTiles queries. A lane holds a quarter of the columns of 2 * kRowTiles of them, its
// "slots": the queries lane / 4 + 8 * slot. Keys and values lie in `Shared`.
template <typename F, typename Shared, int kRowTiles>
class WarpAttention {
  static constexpr int kHeadSize = F::kHeadSize;
  using Query = typename F::Query;
  using Value = typename F::Value;

 public:
  __device__ WarpAttention(const Attention& op, SharedHeads<kHeadSize> queries, float scale)
      : op_(op), queries_(queries), scale_(scale * std::numbers::log2e_v<float>) {}

  // Folds in kKeys keys from position `first_key` on. If `masked`, each query sees only the range
  // keys_of(query). With ALiBi it has bias_of(query, key) towards the keys from `key` on.
  template <int kKeys, typename KeysOf, typename BiasOf>
  __device__ void attend(Shared keys, Shared values, int first_key, bool masked, KeysOf keys_of,
                         BiasOf bias_of) {
    Sums<kKeys> scores = {};
    score(keys, scores);
    if (applies_score_rule<F>(op_)) apply_rule(scores, first_key, bias_of);
    if (masked) mask(scores, first_key, keys_of);
    raise_references(scores);
    mix(scores, values);
  }

  // Calls visit(query, softmax, for_each_pair) for each of this lane's queries, where
  // for_each_pair(take) calls take(column, x, y) with its part of the unnormalized output.
  template <typename Visit>
  __device__ void finish(Visit visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      Softmax softmax = softmaxes_[slot];
      softmax.sum += __shfl_xor_sync(kAllLanes, softmax.sum, 1);
      softmax.sum += __shfl_xor_sync(kAllLanes, softmax.sum, 2);
      visit(query_of(slot), softmax, [&](auto take) { for_each_output(slot, take); });
    }
  }

 private:
  static constexpr int kSlots = 2 * kRowTiles;
  // How far a score may exceed its reference. Weights up to 2^8 are safe in float16, and moving the
  // reference that seldom takes the rescaling of the output off the usual path.
  static constexpr float kHeadroom = 8;

  template <int kColumns>
  struct Sums {
    float tiles[kRowTiles][kColumns / 8][4];
  };

  __device__ static int query_of(int slot) { return lane_index() / 4 + 8 * slot; }
  __device__ static int first_column() { return lane_index() % 4 * 2; }

  // Columns count from first_column(), which makes them constants.
  template <int kColumns, typename Visit>
  __device__ static void for_each_pair(Sums<kColumns>& sums, int slot, Visit visit) {
#pragma unroll
    for (int n = 0; n < kColumns / 8; ++n) {
      float* pair = &sums.tiles[slot / 2][n][slot % 2 * 2];
      visit(8 * n, pair[0], pair[1]);
    }
  }

  template <typename Take>
  __device__ void for_each_output(int slot, Take take) {
    if constexpr (Shared::kInterleaved) {
#pragma unroll
      for (int n = 0; n < kHeadSize / 8; ++n) {
        const auto* even_and_odd = &out_.tiles[slot / 2][n / 2 * 2];
        const int i = slot % 2 * 2 + n % 2;
        take(n / 2 * 16 + 2 * (first_column() + n % 2), even_and_odd[0][i], even_and_odd[1][i]);
      }
    } else {
      for_each_pair(out_, slot,
                    [&](int column, float x, float y) { take(first_column() + column, x, y); });
    }
  }

  // Adds a * b to the columns from 16 * n on.
  template <typename T, int kColumns>
  __device__ static void accumulate(const Fragment (&a)[kRowTiles], const Fragment& b, int n,
                                    Sums<kColumns>& sums) {
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m) {
      const uint4 rows{a[m].pairs[0], a[m].pairs[1], a[m].pairs[2], a[m].pairs[3]};
      mma<T>(sums.tiles[m][2 * n], rows, {b.pairs[0], b.pairs[1]});
      mma<T>(sums.tiles[m][2 * n + 1], rows, {b.pairs[2], b.pairs[3]});
    }
  }

  template <int kKeys>
  __device__ void score(Shared keys, Sums<kKeys>& scores) const {
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      Fragment queries[kRowTiles];
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) queries[m] = queries_.query_fragment(m, k);
#pragma unroll
      for (int n = 0; n < kKeys / 16; ++n) {
        accumulate<Query>(queries, keys.template key_fragment<Query>(n, k), n, scores);
      }
    }
  }

  template <int kKeys, typename BiasOf>
  __device__ void apply_rule(Sums<kKeys>& scores, int first_key, BiasOf bias_of) const {
    const ScoreRule rule(op_, scale_);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto for_each = [&](auto visit) {
        for_each_pair(scores, slot, [&](int column, float& x, float& y) {
          visit(column, x);
          visit(column + 1, y);
        });
      };
      rule.apply([&] { return bias_of(query_of(slot), first_key + first_column()); }, for_each);
    }
  }

  template <int kKeys, typename KeysOf>
  __device__ static void mask(Sums<kKeys>& scores, int first_key, KeysOf keys_of) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const Range visible = keys_of(query_of(slot));
      const unsigned start = first_key + first_column() - visible.begin;
      // Keys before the range wrap around to large numbers.
      const auto hidden = [&](int column) { return start + column >= visible.size(); };
      for_each_pair(scores, slot, [&](int column, float& x, float& y) {
        if (hidden(column)) x = -INFINITY;
        if (hidden(column + 1)) y = -INFINITY;
      });
    }
  }

  template <int kKeys>
  __device__ void raise_references(Sums<kKeys>& scores) {
    float peaks[kSlots];
    bool exceeded = false;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      float peak = -INFINITY;
      for_each_pair(scores, slot, [&](int, float x, float y) { peak = fmaxf(peak, fmaxf(x, y)); });
      peaks[slot] = peak * scale_;
      exceeded |= peaks[slot] > softmaxes_[slot].reference + kHeadroom;
    }
    if (!__any_sync(kAllLanes, exceeded)) return;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      float peak = fmaxf(peaks[slot], __shfl_xor_sync(kAllLanes, peaks[slot], 1));
      peak = fmaxf(peak, __shfl_xor_sync(kAllLanes, peak, 2));
      Softmax& softmax = softmaxes_[slot];
      // Decided per query, so that its result does not depend on its neighbours.
      const float reference = peak > softmax.reference + kHeadroom ? peak : softmax.reference;
      const float decay = fast_exp2(softmax.reference - reference);
      softmax = {reference, softmax.sum * decay};
      for_each_pair(out_, slot, [&](int, float& x, float& y) {
        x *= decay;
        y *= decay;
      });
    }
  }

  // Two neighbouring tiles of scores have the layout of one A operand, so weights stay in their
  // lane.
  template <int kKeys>
  __device__ void mix(const Sums<kKeys>& scores, Shared values) {
#pragma unroll
    for (int k = 0; k < kKeys / 16; ++k) {
      Fragment weights[kRowTiles];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          weights[slot / 2].pairs[2 * half + slot % 2] =
              weigh(&scores.tiles[slot / 2][2 * k + half][slot % 2 * 2], softmaxes_[slot]);
        }
      }
#pragma unroll
      for (int n = 0; n < kHeadSize / 16; ++n) {
        accumulate<Value>(weights, values.template value_fragment<Value>(k, n), n, out_);
      }
    }
  }

  __device__ std::uint32_t weigh(const float* pair, Softmax& softmax) const {
    const float x = fast_exp2(fmaf(pair[0], scale_, -softmax.reference));
    const float y = fast_exp2(fmaf(pair[1], scale_, -softmax.reference));
    softmax.sum += x + y;
    return pack<Value>(x, y);
  }

  const Attention& op_;
  SharedHeads<kHeadSize> queries_;
  float scale_;
  Softmax softmaxes_[kSlots];  // The sums cover this lane's columns only.
  Sums<kHeadSize> out_ = {};
};

}  // namespace weft::cuda::attention
