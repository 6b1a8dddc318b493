// Turns a panel of packed weights into float32 values, in the order of panel_order.h.
#pragma once

#include "weft/kernels/core/packed_weights.h"

namespace weft::cpu {

// The most positions that are decoded at once. Three panels of them and a task's sums fit L2.
inline constexpr int kDecodedDepth = 512;

// Writes kPanelRows rows. `depth` starts and ends on kPanelDepthUnit.
void decode_panel(const PackedWeights& w, int panel, Range depth, float* to, std::int64_t stride);

// Multiplies the whole panel by one row without storing it. The kPanelRows sums have the bits that
// a DotTile gives for the decoded rows.
void multiply_panel(const PackedWeights& w, int panel, const float* x, float* sums);

}  // namespace weft::cpu
