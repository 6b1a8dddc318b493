// The matrix product of a linear layer.
#pragma once

#include "weft/kernels/core/expert_blocks.h"
#include "weft/kernels/core/gemm_engine.h"
#include "weft/kernels/core/matrix.h"

namespace weft {

// out = x * transpose(w) + bias, summed in float32, or for int8 exactly in int32. Sums of 8-bit
// operands are then scaled: once, or group by group. With K = 0 (an empty shard) it writes the
// bias, or zeros.
struct Gemm {
  Rows x;  // [M, K]
  // [N, K], of x's dtype, without zero points, and with scales per group if x has them so. Kernels
  // fetch weights early, so work that is still in flight on the stream must not write them, unless
  // it is a Transpose.
  Rows w;
  const std::int32_t* w_sums = nullptr;  // [N], if x has zero points: the sum of each row of w.
  Matrix bias{};                         // Optional [1, N], of out's dtype.
  // [M, N]. Any float dtype for 8-bit operands; else theirs, or float32. For int8 it may also be
  // int32, which takes the raw sums of the values: without scales, zero points or bias.
  Matrix out;
  // The most SMs to occupy, leaving the rest to a collective; 0 is all. It binds our own kernel
  // for many rows, is a hint to cuBLASLt, and does not concern the brief blocks that multiply few
  // rows.
  int sm_budget = 0;
  // On a GPU. Operands that the engine cannot take go to another kernel.
  GemmEngine engine = GemmEngine::kAuto;
  // If present, the product is grouped: w is [experts * N, K], and the rows of each block of x are
  // multiplied by their expert's N. Padding rows may hold anything, in x and then in out. It takes
  // no bias, and never goes to cuBLASLt.
  ExpertBlocks by_expert{};
};

void check(const Gemm& op);

}  // namespace weft
