#include "weft/kernels/cuda/gemm/panel/ampere.cuh"
#include "weft/kernels/cuda/gemm/panel/kernels.h"

namespace weft::cuda::panel {

void run_ada_fp8(const Gemm& op, const Plan& plan, const Launcher& launcher) {
  with_tile<kAmpereByteTiles>(plan.tile, [&]<typename Shape>(Shape) {
    ampere::run<DensePanels<__nv_fp8_e4m3, Shape>>(job_of(op, plan, launcher), launcher);
  });
}

}  // namespace weft::cuda::panel
