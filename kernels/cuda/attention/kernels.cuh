// The two attention kernels. Each serves its own segments of the batch, of which it needs some.
#pragma once

#include <string>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda::attention {

void launch_decode(const Attention& op, const Launcher& launcher);
void launch_prefill(const Attention& op, const Launcher& launcher);

// Calls body.operator()<T, kHeadSize>() for the operator's element type and head size.
template <typename Body>
void with_head_type(const Attention& op, Body body) {
  const Checker checker("Attention");
  with_half_type(checker, op.cache.dtype, [&]<typename T>(T) {
    if (op.heads.head_size == 64) return body.template operator()<T, 64>();
    if (op.heads.head_size == 128) return body.template operator()<T, 128>();
    checker.fail("CUDA has kernels for head sizes 64 and 128, not " +
                 std::to_string(op.heads.head_size) + "; the CPU backend takes any");
  });
}

}  // namespace weft::cuda::attention
