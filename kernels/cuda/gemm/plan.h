// Which kernel computes a Gemm. These are pure functions of its arguments.
#pragma once

#include <cstdint>

#include "weft/kernels/core/gated_gemm.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

enum class GemmKernel : std::uint8_t {
  kStreaming,      // Few rows, and whatever the chosen engine cannot do.
  kTiled,          // Many rows on Hopper; see tiled/.
  kPanels,         // What the others do not take, if 8-bit, grouped or invariant; see panel/.
  kBlas,           // cuBLASLt.
  kBlasThenScale,  // cuBLASLt for the sums of 8-bit operands, then a pass for scales and bias.
};

GemmKernel pick_kernel(const Gemm& op, const DeviceLimits& limits = {});
// Whether that kernel can apply the activation too.
bool fuses_gate(const GatedGemm& op, const DeviceLimits& limits = {});

// The part of a launcher's scratch that holds the sums of kBlasThenScale.
constexpr int kSumsBytes = 56 << 20;
// The most rows that it takes at a time: as many as fit, in whole tiles of cuBLASLt if one does.
int rows_per_pass(const Gemm& op);

}  // namespace weft::cuda
