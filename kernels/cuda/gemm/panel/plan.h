// How the panel kernel computes a product. These are pure functions of its arguments.
#pragma once

#include <array>

#include "weft/kernels/core/gemm.h"
#include "weft/kernels/core/weight_only.h"
#include "weft/kernels/cuda/gemm/panel/tile.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda::panel {

// The tiles that are compiled, as {rows, warp_panels, warps_deep, wgmma}, by rows and then by
// width. They are the best of a sweep on an H100 over the shapes of Llama-3.1-8B.
inline constexpr auto kHopperNibbleTiles = std::to_array<Tile>({{8, 2, 8},
                                                                {8, 2, 2},
                                                                {16, 2, 4},
                                                                {16, 2, 2, true},
                                                                {32, 1, 2, true},
                                                                {32, 1, 1, true},
                                                                {64, 1, 1, true},
                                                                {128, 1, 1, true},
                                                                {128, 2, 1, true}});
inline constexpr auto kHopperByteTiles =
    std::to_array<Tile>({{8, 1, 4}, {32, 1, 1, true}, {64, 1, 1, true}, {128, 1, 1, true}});
// Two stages of each fit the 99 KB of the smallest cards.
inline constexpr auto kAmpereNibbleTiles =
    std::to_array<Tile>({{8, 2, 4}, {16, 2, 2}, {32, 2, 2}, {64, 2, 1}});
inline constexpr auto kAmpereByteTiles = std::to_array<Tile>({{8, 1, 4}, {32, 1, 1}, {64, 1, 1}});
inline constexpr auto kAmpereInt8Tiles =
    std::to_array<Tile>({{8, 1, 4}, {32, 1, 2}, {64, 1, 1}, {128, 2, 1}});

inline constexpr int kMaxAmpereStages = 4;
// The start of a launcher's scratch, where blocks that are no cluster leave their sums.
inline constexpr int kSplitSumsBytes = 32 << 20;
// The smallest group of 4-bit codes that the Hopper kernel is compiled for.
inline constexpr int kLeastHopperGroup = 32;

Problem problem_of(const PackedGemm& op);
Problem problem_of(const Gemm& op);

// Hopper takes the Ampere kernel for what is too rare to be worth compiling twice: lookup tables,
// the smallest groups, and the int8 and 16 bits that the other kernels leave.
Plan plan_for(const PackedGemm& op, const DeviceLimits& limits);
Plan plan_for(const Gemm& op, const DeviceLimits& limits);

}  // namespace weft::cuda::panel
