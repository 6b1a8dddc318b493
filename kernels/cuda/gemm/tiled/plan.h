// Which tiles compute a product soonest. A pure function of its shape.
#pragma once

#include "weft/kernels/core/gemm.h"
#include "weft/kernels/cuda/gemm/tiled/tile.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda::tiled {

// No size of the product is 0.
Plan plan_for(const Gemm& op, const DeviceLimits& limits);

}  // namespace weft::cuda::tiled
