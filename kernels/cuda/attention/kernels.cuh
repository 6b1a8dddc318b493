// The attention kernels. Each serves its own segments of the batch, of which it needs some.
#pragma once

#include <string>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/cuda/attention/format.cuh"
#include "weft/kernels/cuda/attention/score_rule.cuh"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda::attention {

void launch_decode(const Attention& op, const Launcher& launcher);
void launch_prefill(const Attention& op, const Launcher& launcher);
void launch_hopper_prefill(const Attention& op, const Launcher& launcher);
// Takes the segments that decode too.
void launch_hopper_invariant(const Attention& op, const Launcher& launcher);

// Calls body(F{}) with the operator's Format. The commonest sizes have a second kernel, which
// spends no registers on score rules.
template <typename Body>
void with_format(const Attention& op, Body body) {
  const Checker checker("Attention");
  const int size = op.heads.head_size;
  with_half_type(checker, op.queries.dtype, [&]<typename T>(T) {
    const auto with = [&]<int kSize, bool kRules>() {
      if (op.cache.dtype == DType::kF8) return body(Format<T, kSize, true, kRules>{});
      body(Format<T, kSize, false, kRules>{});
    };
    if (size == 64 && !has_score_rule(op)) return with.template operator()<64, false>();
    if (size == 128 && !has_score_rule(op)) return with.template operator()<128, false>();
    if (size == 64) return with.template operator()<64, true>();
    if (size == 80) return with.template operator()<80, true>();
    if (size == 96) return with.template operator()<96, true>();
    if (size == 128) return with.template operator()<128, true>();
    if (size == 256) return with.template operator()<256, true>();
    checker.fail("CUDA has kernels for head sizes 64, 80, 96, 128 and 256, not " +
                 std::to_string(size) + "; the CPU backend takes any");
  });
}

}  // namespace weft::cuda::attention
