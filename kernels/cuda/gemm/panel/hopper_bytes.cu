#include "weft/kernels/cuda/gemm/panel/hopper.cuh"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/gemm/panel/packed_panels.cuh"

namespace weft::cuda::panel {

void run_hopper_bytes(const PackedGemm& op, const Plan& plan, const Launcher& launcher) {
  const auto job = job_of(op, plan, launcher);
  with_half_type(Checker("PackedGemm"), op.w.dtype, [&]<typename Half>(Half) {
    with_tile<kHopperByteTiles>(plan.tile, [&]<typename Shape>(Shape) {
      if (op.w.coding == Coding::kFp8) {
        hopper::run<PackedPanels<Half, Coding::kFp8, kUnit, Shape>>(job, launcher);
      } else {
        hopper::run<PackedPanels<Half, Coding::kUint8, kUnit, Shape>>(job, launcher);
      }
    });
  });
}

void run_hopper_fp8(const Gemm& op, const Plan& plan, const Launcher& launcher) {
  with_tile<kHopperByteTiles>(plan.tile, [&]<typename Shape>(Shape) {
    hopper::run<DensePanels<__nv_fp8_e4m3, Shape>>(job_of(op, plan, launcher), launcher);
  });
}

}  // namespace weft::cuda::panel
