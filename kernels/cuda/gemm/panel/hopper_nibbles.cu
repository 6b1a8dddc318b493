#include "weft/kernels/cuda/gemm/panel/hopper.cuh"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/gemm/panel/packed_panels.cuh"

namespace weft::cuda::panel {

void run_hopper_nibbles(const PackedGemm& op, const Plan& plan, const Launcher& launcher) {
  auto job = job_of(op, plan, launcher);
  if (op.w.dtype == DType::kBF16 && op.w.zeros == nullptr && op.w.group % kUnit == 0) {
    return with_tile<kHopperNibbleTiles>(plan.tile, [&]<typename Shape>(Shape) {
      using Panels = PackedPanels<__nv_bfloat16, Coding::kUint4, kUnit, Shape, true>;
      job.output.factor = Panels::Codes::kShrink;
      hopper::run<Panels>(job, launcher);
    });
  }
  with_half_type(Checker("PackedGemm"), op.w.dtype, [&]<typename Half>(Half) {
    with_tile<kHopperNibbleTiles>(plan.tile, [&]<typename Shape>(Shape) {
      if (op.w.group % kUnit == 0) {
        hopper::run<PackedPanels<Half, Coding::kUint4, kUnit, Shape>>(job, launcher);
      } else {
        hopper::run<PackedPanels<Half, Coding::kUint4, kLeastHopperGroup, Shape>>(job, launcher);
      }
    });
  });
}

}  // namespace weft::cuda::panel
