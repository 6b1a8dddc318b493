// The operators of packed weights: making them, multiplying by them, and reading them back.
#pragma once

#include "weft/kernels/core/expert_blocks.h"
#include "weft/kernels/core/packed_weights.h"
#include "weft/kernels/core/stored_codes.h"

namespace weft {

// Packs a block of a checkpoint's codes: to[n][c] = codes.at(first_output + n, first_input +
// to.input_of(c)). No later operator on the stream starts before all of `to` is written.
struct Repack {
  StoredCodes codes;  // Of at most the bits of `to`.
  int first_output = 0;
  int first_input = 0;
  // Any float dtype: [to.outputs, groups that hold to.depth columns], or [to.outputs, 16] tables.
  Matrix scales;
  Matrix zeros{};  // Likewise, if `to` has zeros: whole numbers in the range of its codes.
  PackedWeights to;
};

// Quantizes to kUint4 without zeros or an order, as compressed-tensors does: scale = max|w| / 7.5
// over a group, rounded to the dtype, and code = 8 + round(w / scale), saturated. A group of zeros
// gets scale 0 and codes 8. It holds later operators back as Repack does.
struct QuantizeGroups {
  Matrix w;  // [to.outputs, to.inputs], of to.dtype.
  PackedWeights to;
};

struct Dequantize {
  PackedWeights w;
  Matrix out;  // [w.outputs, w.inputs], of w.dtype.
};

// out = x * transpose(w) + bias, summed in float32. With no inputs it writes the bias, or zeros.
// It takes no SM budget: its blocks are brief, so a collective soon gets the SMs that it needs.
struct PackedGemm {
  Matrix x;  // [M, w.inputs], of w.dtype.
  PackedWeights w;
  Matrix bias{};  // Optional [1, w.outputs], of out's dtype.
  Matrix out;     // [M, w.outputs], of w.dtype or float32.
  // As in Gemm. Each expert has whole panels of w, which has no order.
  ExpertBlocks by_expert{};
};

void check(const Repack& op);
void check(const QuantizeGroups& op);
void check(const Dequantize& op);
void check(const PackedGemm& op);

}  // namespace weft
