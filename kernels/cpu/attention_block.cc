#include "weft/kernels/cpu/attention_block.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>
#include <memory>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/attention_block.cc"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "weft/kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::CappedTag<float, Softmax::kMaxLanes> kFloats;
using Floats = hn::Vec<decltype(kFloats)>;
constexpr int kLanes = hn::MaxLanes(kFloats);
// A tile of sums is this many queries by kQuad keys, or by kQuad vectors of the output. With one
// vector for each query and one from the block, that fills 16 registers.
constexpr int kTileQueries = 3;
constexpr int kTileFloats = kQuad * kLanes;

using Scores = float[kKvBlockTokens];

int head_unit() {
  return kTileFloats;
}

HWY_INLINE Floats load(const float* from) {
  return hn::LoadU(kFloats, from);
}

HWY_INLINE Floats load(const hwy::bfloat16_t* from) {
  return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<hwy::bfloat16_t, decltype(kFloats)>(), from));
}

// Steps through the next block as fast as the tiles step through this one.
class Prefetcher {
 public:
  explicit Prefetcher(const Matrix& block)
      : next_(block.row(0)), step_(kTileFloats * size_of(block.dtype)) {}

  HWY_INLINE void advance() {
    hwy::Prefetch(next_);
    next_ += step_;
  }

 private:
  const std::byte* next_;
  int step_;
};

template <typename Stored, int kCount>
HWY_INLINE void score(const Matrix& block, Prefetcher prefetcher, Range slots, const float* queries,
                      Scores* scores) {
  const std::ptrdiff_t stride = block.stride;
  for (int slot = slots.begin / kQuad * kQuad; slot < slots.end; slot += kQuad) {
    const Stored* keys = static_cast<const Stored*>(block.data) + slot * stride;
    Floats sums[kCount * kQuad];
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for (std::ptrdiff_t i = 0; i < stride; i += kLanes) {
      prefetcher.advance();
      Floats held[kCount];
#pragma GCC unroll 12
      for (int q = 0; q < kCount; ++q) held[q] = hn::Load(kFloats, queries + q * stride + i);
#pragma GCC unroll 12
      for (int s = 0; s < kQuad; ++s) {
        const Floats key = load(keys + s * stride + i);
#pragma GCC unroll 12
        for (int q = 0; q < kCount; ++q) {
          sums[q * kQuad + s] = hn::MulAdd(held[q], key, sums[q * kQuad + s]);
        }
      }
    }
#pragma GCC unroll 12
    for (int q = 0; q < kCount; ++q) store_totals(kFloats, sums + q * kQuad, scores[q] + slot);
  }
}

// Moves what a query has gathered to a higher maximum.
void raise_max(float max, Softmax& softmax, float* out, int size) {
  const Floats decay = hn::Set(kFloats, std::exp(softmax.max - max));
  softmax.max = max;
  hn::StoreU(hn::Mul(hn::LoadU(kFloats, softmax.sums.data()), decay), kFloats, softmax.sums.data());
  for (int i = 0; i < size; i += kLanes) {
    hn::Store(hn::Mul(hn::Load(kFloats, out + i), decay), kFloats, out + i);
  }
}

HWY_INLINE void fill_outside(Range slots, float value, Scores& scores) {
  if (slots.size() == kKvBlockTokens) return;
  std::fill(scores, scores + slots.begin, value);
  std::fill(scores + slots.end, scores + kKvBlockTokens, value);
}

HWY_NOINLINE void apply(const ScoreRule& rule, int position, Range slots, Scores& scores) {
  fill_outside(slots, 0, scores);
  const Floats cap = hn::Set(kFloats, rule.soft_cap);
  for (int slot = 0; slot < kKvBlockTokens; slot += kLanes) {
    Floats some = hn::Load(kFloats, scores + slot);
    if (rule.soft_cap > 0) some = hn::Mul(cap, hn::Tanh(kFloats, hn::Div(some, cap)));
    Floats distances =
        hn::Neg(hn::Iota(kFloats, static_cast<float>(position + slot - rule.position)));
    if (rule.square_root) distances = hn::Sqrt(hn::ZeroIfNegative(distances));
    some = hn::NegMulAdd(hn::Set(kFloats, rule.slope), distances, some);
    hn::Store(some, kFloats, scores + slot);
  }
}

// Turns one query's scores into weights.
HWY_INLINE void weigh(Scores& scores, Range slots, Softmax& softmax, float* out, int size) {
  fill_outside(slots, Softmax{}.max, scores);
  Floats highest = hn::Load(kFloats, scores);
  for (int slot = kLanes; slot < kKvBlockTokens; slot += kLanes) {
    highest = hn::Max(highest, hn::Load(kFloats, scores + slot));
  }
  if (!hn::AllFalse(kFloats, hn::Gt(highest, hn::Set(kFloats, softmax.max)))) {
    raise_max(hn::GetLane(hn::MaxOfLanes(kFloats, highest)), softmax, out, size);
  }

  const Floats max = hn::Set(kFloats, softmax.max);
  Floats sums = hn::LoadU(kFloats, softmax.sums.data());
  for (int slot = 0; slot < kKvBlockTokens; slot += kLanes) {
    const Floats weights = hn::Exp(kFloats, hn::Sub(hn::Load(kFloats, scores + slot), max));
    hn::Store(weights, kFloats, scores + slot);
    sums = hn::Add(sums, weights);
  }
  hn::StoreU(sums, kFloats, softmax.sums.data());
}

template <typename Stored, int kCount>
HWY_INLINE void mix(const Matrix& block, Prefetcher prefetcher, Range slots, const Scores* weights,
                    float* outs) {
  const std::ptrdiff_t stride = block.stride;
  for (std::ptrdiff_t i = 0; i < stride; i += kTileFloats) {
    const auto out_of = [=](int sum) {
      return outs + sum / kQuad * stride + i + sum % kQuad * kLanes;
    };
    Floats sums[kCount * kQuad];
#pragma GCC unroll 12
    for (int j = 0; j < kCount * kQuad; ++j) sums[j] = hn::Load(kFloats, out_of(j));
    const Stored* values = static_cast<const Stored*>(block.data) + slots.begin * stride + i;
    for (int slot = slots.begin; slot < slots.end; ++slot, values += stride) {
      prefetcher.advance();
      Floats held[kCount];
#pragma GCC unroll 12
      for (int q = 0; q < kCount; ++q) held[q] = hn::Set(kFloats, weights[q][slot]);
#pragma GCC unroll 12
      for (int v = 0; v < kQuad; ++v) {
        const Floats value = load(values + v * kLanes);
#pragma GCC unroll 12
        for (int q = 0; q < kCount; ++q) {
          sums[q * kQuad + v] = hn::MulAdd(held[q], value, sums[q * kQuad + v]);
        }
      }
    }
#pragma GCC unroll 12
    for (int j = 0; j < kCount * kQuad; ++j) hn::Store(sums[j], kFloats, out_of(j));
  }
}

template <typename Stored, int kCount>
void attend_tile(const Block& block, const Block& next, Range slots, Queries& queries, int first) {
  HWY_ALIGN Scores scores[kCount];
  score<Stored, kCount>(block.keys, Prefetcher(next.keys), slots, queries.heads[first], scores);
  for (int q = 0; q < kCount; ++q) {
    const ScoreRule& rule = queries.rules[first + q];
    if (rule.soft_cap > 0 || rule.slope != 0) apply(rule, block.position, slots, scores[q]);
    weigh(scores[q], slots, queries.softmaxes[first + q], queries.outs[first + q],
          queries.outs.stride());
  }
  mix<Stored, kCount>(block.values, Prefetcher(next.values), slots, scores, queries.outs[first]);
}

template <typename Stored>
void attend_tiles(const Block& block, const Block& next, Range slots, Queries& queries,
                  Range which) {
  int first = which.begin;
  for (; first + kTileQueries <= which.end; first += kTileQueries) {
    attend_tile<Stored, kTileQueries>(block, next, slots, queries, first);
  }
  static_assert(kTileQueries == 3);
  if (which.end - first == 2) attend_tile<Stored, 2>(block, next, slots, queries, first);
  if (which.end - first == 1) attend_tile<Stored, 1>(block, next, slots, queries, first);
}

void attend(const Block& block, const Block& next, Range slots, Queries& queries, Range which) {
  if (block.keys.dtype == DType::kF32)
    return attend_tiles<float>(block, next, slots, queries, which);
  attend_tiles<hwy::bfloat16_t>(block, next, slots, queries, which);
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(head_unit);
HWY_EXPORT(attend);

WideHeads::WideHeads(int count, int head_size)
    : stride_(round_up(head_size, HWY_DYNAMIC_DISPATCH(head_unit)())),
      storage_(static_cast<std::size_t>(count) * stride_ + Softmax::kMaxLanes) {
  void* first = storage_.data();
  std::size_t room = storage_.size() * sizeof(float);
  first_ = static_cast<float*>(std::align(Softmax::kMaxLanes * sizeof(float), 0, first, room));
}

bool reads_in_place(DType dtype, int head_size) {
  return (dtype == DType::kF32 || dtype == DType::kBF16) &&
         head_size % HWY_DYNAMIC_DISPATCH(head_unit)() == 0;
}

void attend_block(const Block& block, const Block& next, Range slots, Queries& queries,
                  Range which) {
  HWY_DYNAMIC_DISPATCH(attend)(block, next, slots, queries, which);
}

}  // namespace weft::cpu
#endif
