#include <numbers>

#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/row_share.cuh"

namespace weft::cuda {
namespace {

__device__ Floats activated(Activation function, const Floats& floats) {
  if (function == Activation::kIdentity) return floats;
  if (function == Activation::kGeluErf) {
    return map([](float x) { return x / 2 * (1 + erff(x * (1 / std::numbers::sqrt2_v<float>))); },
               floats);
  }
  const SigmoidGate gate = gate_of(function);
  return map(
      [=](float x) { return __fdividef(x, 1 + __expf(-x * (gate.linear + gate.cubic * x * x))); },
      floats);
}

template <typename Half, int kPackets>
__global__ __launch_bounds__(kMaxBlockThreads) void activate(const Activate op) {
  admit_next_kernel();
  RowShare<Half, kPackets> share(op.x.cols);
  const int row = RowTeam::row();
  await_previous_kernel();

  const auto x = share.load(op.x, row);
  const auto up = share.load(op.up, row);
  std::array<Floats, kPackets> y;
  share.each([&](int i) {
    y[i] = activated(op.function, widen<Half>(x[i]));
    if (op.up.data != nullptr) y[i] = y[i] * widen<Half>(up[i]);
  });
  share.store(y, op.out, row);
}

}  // namespace

void run(const Activate& op, Launcher& launcher) {
  if (op.x.rows == 0) return;
  const Checker checker("Activate");
  with_half_type(checker, op.x.dtype, [&]<typename Half>(Half) {
    checker.aligned("x", op.x);
    check_packets(checker, "up", op.up);
    checker.aligned("out", op.out.values);
    const RowLayout layout =
        activate_layout(checker, op.x.rows, op.x.cols, launcher.limits().sm_count);
    const auto kernel = layout.packets == kActivateFewRowsPackets
                            ? activate<Half, kActivateFewRowsPackets>
                            : activate<Half, kActivateManyRowsPackets>;
    launch("launching Activate", kernel, grid_of(layout, op.x.rows), launcher, op);
  });
}

}  // namespace weft::cuda
