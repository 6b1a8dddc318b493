// SiLU and the tanh form of GELU.
#pragma once

#include <numbers>

#include "weft/kernels/core/activation.h"
#include "weft/kernels/cuda/ptx.cuh"

namespace weft::cuda {

__device__ inline float sigmoid_gated(const SigmoidGate& gate, float x) {
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  const float slope = fmaf(-kLog2E * gate.cubic * x, x, -kLog2E * gate.linear);
  float sigmoid = 1 + fast_exp2(slope * x);
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(sigmoid));
  return x * sigmoid;
}

}  // namespace weft::cuda
