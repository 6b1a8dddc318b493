// What becomes of a query's scores before they are masked: the soft cap, then ALiBi's bias.
#pragma once

#include <numbers>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda::attention {

constexpr bool has_score_rule(const Attention& op) {
  return op.soft_cap > 0 || op.alibi.slopes != nullptr;
}

// The same, and a constant in a kernel that takes none.
template <typename F>
__device__ bool applies_score_rule(const Attention& op) {
  return F::kTakesScoreRules && has_score_rule(op);
}

// Of one query and one run of keys.
struct Bias {
  float slope = 0;
  int distance = 0;  // Back to the first key.
};

// Scores keep their unit, which `scale` turns into exponents of 2. for_each(visit) calls
// visit(column, score) with each, and bias_of() is called only if there is a bias.
class ScoreRule {
 public:
  __device__ ScoreRule(const Attention& op, float scale) : op_(op), scale_(scale) {}

  template <typename BiasOf, typename ForEach>
  __device__ void apply(BiasOf bias_of, ForEach for_each) const {
    if (op_.soft_cap > 0) cap(for_each);
    if (op_.alibi.slopes != nullptr) subtract(bias_of(), for_each);
  }

 private:
  __device__ static float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  __device__ static float root(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  __device__ float in_score_units(float x) const {
    return x * std::numbers::log2e_v<float> * reciprocal(scale_);
  }

  // tanh(x) = 1 - 2 / (exp(2x) + 1). The instruction for tanh is good to 11 bits only, which near a
  // cap of 50 would move a weight by 2%.
  template <typename ForEach>
  __device__ void cap(ForEach for_each) const {
    const float limit = in_score_units(op_.soft_cap);
    const float factor = 2 * scale_ * reciprocal(op_.soft_cap);
    for_each([&](int /*column*/, float& score) {
      score = fmaf(reciprocal(fast_exp2(score * factor) + 1), -2 * limit, limit);
    });
  }

  // Keys after the query get any value, since they are masked.
  template <typename ForEach>
  __device__ void subtract(const Bias& bias, ForEach for_each) const {
    const float slope = in_score_units(bias.slope);
    const float distance = bias.distance;
    if (op_.alibi.square_root) {
      for_each([&](int column, float& score) { score -= slope * root(distance - column); });
    } else {
      for_each([&](int column, float& score) { score -= slope * (distance - column); });
    }
  }

  const Attention& op_;
  float scale_;
};

}  // namespace weft::cuda::attention
