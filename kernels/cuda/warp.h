// What every kernel may assume of a warp.
#pragma once

namespace weft::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;
// A warpgroup: the warps that issue a wgmma together.
inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;

}  // namespace weft::cuda
