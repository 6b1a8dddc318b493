// What every kernel may assume of a warp.
#pragma once

namespace weft::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = ~0U;

}  // namespace weft::cuda
