#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

template <DType kOut>
void run_best_tiling(const Gemm& op, const Launcher& launcher) {
  const Tiling tiling = pick_tiling(op, launcher.limits().sm_count);
  if (tiling.tile == kSmallTile) return run_tiled<kSmallTile, kOut>(op, tiling, launcher);
  run_tiled<kLargeTile, kOut>(op, tiling, launcher);
}

}  // namespace

void run(const Gemm& op, Launcher& launcher) {
  const Checker checker("gemm");
  checker.that(op.x.values.dtype != DType::kF32 && op.x.values.dtype != DType::kF8,
               "CUDA multiplies int8, bfloat16 or float16 only");
  checker.aligned("x", op.x.values);
  checker.aligned("w", op.w.values);
  if (op.out.bytes() == 0) return;

  switch (pick_kernel(op)) {
    case GemmKernel::kStreaming:
      return run_streaming(op, launcher);
    case GemmKernel::kBlas:
      return run_blas(op, launcher);
    case GemmKernel::kTiled:
      if (op.out.dtype == DType::kF16) return run_best_tiling<DType::kF16>(op, launcher);
      return run_best_tiling<DType::kBF16>(op, launcher);
  }
}

}  // namespace weft::cuda
