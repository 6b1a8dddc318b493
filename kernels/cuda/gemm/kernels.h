// The kernels behind Gemm and PackedGemm, but for those in panel/ and tiled/. Each takes checked,
// aligned operands and an output that is not empty.
#pragma once

#include "weft/kernels/core/packed_weights.h"
#include "weft/kernels/cuda/gemm/plan.h"
#include "weft/kernels/cuda/launcher.h"

namespace weft::cuda {

// Any Gemm with at most one scale for a row, K = 0 included, but it reads the weights again for
// every 32 rows.
void run_streaming(const Gemm& op, const Launcher& launcher);

// 16-bit operands, or FP8 ones with aligned scales.
void run_blas(const Gemm& op, const Launcher& launcher);

// 8-bit operands and an aligned 16-bit output. The sums pass through the launcher's scratch.
void run_blas_then_scale(const Gemm& op, const Launcher& launcher);

// Writes the output of such a Gemm from its dense [M, N] sums: int32 for int8, else float32.
void run_scale_sums(const Gemm& op, const void* sums, const Launcher& launcher);

// `out` is [x.rows, w.padded_depth()], with zeros for padding.
void run_gather_columns(const Matrix& x, const PackedWeights& w, const Matrix& out,
                        const Launcher& launcher);

}  // namespace weft::cuda
