// The kernels behind Gemm. Each takes checked, aligned operands and an output that is not empty.
#pragma once

#include "weft/kernels/cuda/gemm/plan.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// Any Gemm, K = 0 included, but it reads the weights again for every 32 rows.
void run_streaming(const Gemm& op, const Launcher& launcher);

// int8 operands and an aligned 16-bit output.
template <Tile kTile, DType kOut>
void run_tiled(const Gemm& op, const Tiling& tiling, const Launcher& launcher);

// 16-bit operands.
void run_blas(const Gemm& op, const Launcher& launcher);

}  // namespace weft::cuda
