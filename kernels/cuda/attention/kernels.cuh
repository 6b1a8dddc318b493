// The attention kernels. Each serves its own segments of the batch, of which it needs some.
#pragma once

#include <string>

#include "weft/kernels/core/attention.h"
#include "weft/kernels/cuda/attention/format.cuh"
#include "weft/kernels/cuda/launch.cuh"

namespace weft::cuda::attention {

void launch_decode(const Attention& op, const Launcher& launcher);
void launch_prefill(const Attention& op, const Launcher& launcher);
void launch_hopper_prefill(const Attention& op, const Launcher& launcher);

// Calls body(F{}) with the operator's Format.
template <typename Body>
void with_format(const Attention& op, Body body) {
  const Checker checker("Attention");
  const int size = op.heads.head_size;
  const bool fp8 = op.cache.dtype == DType::kF8;
  with_half_type(checker, op.queries.dtype, [&]<typename T>(T) {
    if (size == 64) return fp8 ? body(Format<T, 64, true>{}) : body(Format<T, 64, false>{});
    if (size == 128) return fp8 ? body(Format<T, 128, true>{}) : body(Format<T, 128, false>{});
    checker.fail("CUDA has kernels for head sizes 64 and 128, not " + std::to_string(size) +
                 "; the CPU backend takes any");
  });
}

}  // namespace weft::cuda::attention
