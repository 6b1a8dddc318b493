#include "weft/kernels/core/check.h"
#include "weft/kernels/cuda/gemm/kernels.h"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/gemm/tiled/kernels.h"
#include "weft/kernels/cuda/gemm/tiled/plan.h"
#include "weft/kernels/cuda/ops.h"

namespace weft::cuda {
namespace {

// With a gate, the result goes to `out` in place of the product's own.
void run_tiles([[maybe_unused]] Gemm op, [[maybe_unused]] const Matrix& out,
               [[maybe_unused]] std::optional<SigmoidGate> gate,
               [[maybe_unused]] const Launcher& launcher) {
#if WEFT_HAS_HOPPER_CODE
  static_assert(tiled::kSplitSumsBytes <= Launcher::kScratchBytes);
  using enum DType;
  const tiled::Plan plan = tiled::plan_for(op, launcher.limits());
  op.out = out;
  const DType dtype = op.x.values.dtype;
  if (op.x.has_groups()) return tiled::run<kF8, true>(op, gate, plan, launcher);
  if (dtype == kI8) return tiled::run<kI8>(op, gate, plan, launcher);
  if (dtype == kF8) return tiled::run<kF8>(op, gate, plan, launcher);
  if (dtype == kF16) return tiled::run<kF16>(op, gate, plan, launcher);
  tiled::run<kBF16>(op, gate, plan, launcher);
#endif
}

void run_panels(const Gemm& op, const Launcher& launcher) {
  const panel::Plan plan = panel::plan_for(op, launcher.limits());
  if (!op.x.quantized()) return panel::run_ampere_floats(op, plan, launcher);
  if (op.x.values.dtype == DType::kI8) return panel::run_ampere_int8(op, plan, launcher);
#if WEFT_HAS_HOPPER_CODE
  if (plan.hopper) return panel::run_hopper_fp8(op, plan, launcher);
#endif
#if WEFT_HAS_HOPPER_CODE || WEFT_HAS_ADA_CODE
  panel::run_ada_fp8(op, plan, launcher);
#endif
}

void check_for_cuda(const Gemm& op, const Launcher& launcher) {
  const Checker checker("gemm");
  checker.that(op.x.values.dtype != DType::kF32,
               "CUDA multiplies int8, FP8, bfloat16 or float16 only");
  checker.that(
      op.x.values.dtype != DType::kF8 || launcher.limits().has_fp8(),
      "FP8 operands need compute capability 8.9; a PackedGemm takes FP8 weights on any GPU");
  checker.aligned("x", op.x.values);
  checker.aligned("w", op.w.values);
}

}  // namespace

void run(const Gemm& op, Launcher& launcher) {
  check_for_cuda(op, launcher);
  if (op.out.bytes() == 0) return;

  switch (pick_kernel(op, launcher.limits())) {
    case GemmKernel::kStreaming:
      return run_streaming(op, launcher);
    case GemmKernel::kBlas:
      return run_blas(op, launcher);
    case GemmKernel::kBlasThenScale:
      return run_blas_then_scale(op, launcher);
    case GemmKernel::kPanels:
      return run_panels(op, launcher);
    case GemmKernel::kTiled:
      return run_tiles(op, op.out, std::nullopt, launcher);
  }
}

void run(const GatedGemm& op, Launcher& launcher) {
  const Checker checker("gated gemm");
  checker.that(op.product.out.dtype != DType::kF32, "CUDA computes in bfloat16 or float16 only");
  for (const Matrix& half : {op.gate(), op.up()}) checker.aligned("half of the product", half);
  checker.aligned("out", op.out.values);
  if (op.out.values.bytes() == 0 || !fuses_gate(op, launcher.limits())) {
    run(op.product, launcher);
    return run(op.activation(), launcher);
  }

  check_for_cuda(op.product, launcher);
  const Matrix hidden = op.out.quantized() ? op.gate() : op.out.values;
  run_tiles(op.product, hidden, gate_of(op.function), launcher);
  // A row's scale spans all its columns, which no one block sees.
  if (op.out.quantized()) run(Activate{.x = hidden, .out = op.out}, launcher);
}

}  // namespace weft::cuda
