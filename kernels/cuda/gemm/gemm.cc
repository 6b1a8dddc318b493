#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

void run_best_tiling([[maybe_unused]] const Gemm& op, [[maybe_unused]] const Launcher& launcher) {
#if WEFT_HAS_HOPPER_CODE
  using enum DType;
  const Tiling tiling = pick_tiling(op, launcher.limits().sm_count);
  const DType dtype = op.x.values.dtype;
  if (op.x.zeros != nullptr) return run_tiled<kI8, kLargeTile, true>(op, tiling, launcher);
  if (tiling.tile == kSmallTile) {
    if (dtype == kI8) return run_tiled<kI8, kSmallTile>(op, tiling, launcher);
    return run_tiled<kF8, kSmallTile>(op, tiling, launcher);
  }
  if (dtype == kI8) return run_tiled<kI8, kLargeTile>(op, tiling, launcher);
  if (dtype == kF8) return run_tiled<kF8, kLargeTile>(op, tiling, launcher);
  if (dtype == kF16) return run_tiled<kF16, kLargeTile>(op, tiling, launcher);
  run_tiled<kBF16, kLargeTile>(op, tiling, launcher);
#endif
}

void run_panels(const Gemm& op, const Launcher& launcher) {
  const panel::Plan plan = panel::plan_for(op, launcher.limits());
  if (op.x.values.dtype == DType::kI8) return panel::run_ampere_int8(op, plan, launcher);
#if WEFT_HAS_HOPPER_CODE
  if (plan.hopper) return panel::run_hopper_fp8(op, plan, launcher);
#endif
#if WEFT_HAS_HOPPER_CODE || WEFT_HAS_ADA_CODE
  panel::run_ada_fp8(op, plan, launcher);
#endif
}

}  // namespace

void run(const Gemm& op, Launcher& launcher) {
  const Checker checker("gemm");
  checker.that(op.x.values.dtype != DType::kF32,
               "CUDA multiplies int8, FP8, bfloat16 or float16 only");
  checker.that(
      op.x.values.dtype != DType::kF8 || launcher.limits().has_fp8(),
      "FP8 operands need compute capability 8.9; a PackedGemm takes FP8 weights on any GPU");
  checker.aligned("x", op.x.values);
  checker.aligned("w", op.w.values);
  if (op.out.bytes() == 0) return;

  switch (pick_kernel(op, launcher.limits().is_hopper())) {
    case GemmKernel::kStreaming:
      return run_streaming(op, launcher);
    case GemmKernel::kBlas:
      return run_blas(op, launcher);
    case GemmKernel::kBlasThenScale:
      return run_blas_then_scale(op, launcher);
    case GemmKernel::kPanels:
      return run_panels(op, launcher);
    case GemmKernel::kTiled:
      return run_best_tiling(op, launcher);
  }
}

}  // namespace weft::cuda
