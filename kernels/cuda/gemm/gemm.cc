#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

void run_best_tiling(const Gemm& op, const Launcher& launcher) {
  using enum DType;
  const Tiling tiling = pick_tiling(op, launcher.limits().sm_count);
  const DType dtype = op.x.values.dtype;
  if (tiling.tile == kSmallTile) {
    if (dtype == kI8) return run_tiled<kI8, kSmallTile>(op, tiling, launcher);
    return run_tiled<kF8, kSmallTile>(op, tiling, launcher);
  }
  if (dtype == kI8) return run_tiled<kI8, kLargeTile>(op, tiling, launcher);
  if (dtype == kF8) return run_tiled<kF8, kLargeTile>(op, tiling, launcher);
  if (dtype == kF16) return run_tiled<kF16, kLargeTile>(op, tiling, launcher);
  run_tiled<kBF16, kLargeTile>(op, tiling, launcher);
}

}  // namespace

void run(const Gemm& op, Launcher& launcher) {
  const Checker checker("gemm");
  checker.that(op.x.values.dtype != DType::kF32,
               "CUDA multiplies int8, FP8, bfloat16 or float16 only");
  checker.aligned("x", op.x.values);
  checker.aligned("w", op.w.values);
  if (op.out.bytes() == 0) return;

  switch (pick_kernel(op)) {
    case GemmKernel::kStreaming:
      return run_streaming(op, launcher);
    case GemmKernel::kBlas:
      return run_blas(op, launcher);
    case GemmKernel::kBlasThenScale:
      return run_blas_then_scale(op, launcher);
    case GemmKernel::kTiled:
      return run_best_tiling(op, launcher);
  }
}

}  // namespace weft::cuda
