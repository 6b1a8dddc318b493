#include "weft/kernels/cuda/gemm/panel/ampere.cuh"
#include "weft/kernels/cuda/gemm/panel/kernels.h"
#include "weft/kernels/cuda/gemm/panel/packed_panels.cuh"

namespace weft::cuda::panel {
namespace {

template <Coding kCoding, const auto& kTiles>
void run_coding(const PackedGemm& op, const Plan& plan, const Launcher& launcher) {
  with_half_type(Checker("PackedGemm"), op.w.dtype, [&]<typename Half>(Half) {
    with_tile<kTiles>(plan.tile, [&]<typename Shape>(Shape) {
      ampere::run<PackedPanels<Half, kCoding, 0, Shape>>(job_of(op, plan, launcher), launcher);
    });
  });
}

}  // namespace

void run_ampere_packed(const PackedGemm& op, const Plan& plan, const Launcher& launcher) {
  switch (op.w.coding) {
    case Coding::kUint4:
      return run_coding<Coding::kUint4, kAmpereNibbleTiles>(op, plan, launcher);
    case Coding::kTable4:
      return run_coding<Coding::kTable4, kAmpereNibbleTiles>(op, plan, launcher);
    case Coding::kUint8:
      return run_coding<Coding::kUint8, kAmpereByteTiles>(op, plan, launcher);
    case Coding::kFp8:
      return run_coding<Coding::kFp8, kAmpereByteTiles>(op, plan, launcher);
  }
}

void run_ampere_floats(const Gemm& op, const Plan& plan, const Launcher& launcher) {
  with_half_type(Checker("gemm"), op.x.values.dtype, [&]<typename Half>(Half) {
    with_tile<kAmpereByteTiles>(plan.tile, [&]<typename Shape>(Shape) {
      ampere::run<DensePanels<Half, Shape>>(job_of(op, plan, launcher), launcher);
    });
  });
}

void run_ampere_int8(const Gemm& op, const Plan& plan, const Launcher& launcher) {
  with_tile<kAmpereInt8Tiles>(plan.tile, [&]<typename Shape>(Shape) {
    ampere::run<DensePanels<std::int8_t, Shape>>(job_of(op, plan, launcher), launcher);
  });
}

}  // namespace weft::cuda::panel
