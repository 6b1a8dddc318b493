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

template <typename Input, typename Half, int kPackets>
__global__ __launch_bounds__(kMaxBlockThreads) void activate(const Activate op) {
  admit_next_kernel();
  RowShare<Half, kPackets> share(op.x.cols);
  const int row = RowTeam::row();
  await_previous_kernel();

  const auto x = share.template load<Input>(op.x, row);
  const auto up = share.template load<Input>(op.up, row);
  const float x_factor = factor_of(op.x_scale, row);
  const float up_factor = factor_of(op.up_scale, row);
  std::array<Floats, kPackets> y;
  share.each([&](int i) {
    y[i] = activated(op.function, widen<Input>(x[i], x_factor));
    if (op.up.data != nullptr) y[i] = y[i] * widen<Input>(up[i], up_factor);
  });
  share.store(y, op.out, row);
}

// The dtype of the floats that it reads or writes. Any will do if there are none.
DType float_dtype(const Activate& op) {
  if (op.x.dtype != DType::kI32) return op.x.dtype;
  return op.out.quantized() ? DType::kBF16 : op.out.values.dtype;
}

}  // namespace

void run(const Activate& op, Launcher& launcher) {
  if (op.x.rows == 0) return;
  const Checker checker("Activate");
  with_input_types(checker, op.x, float_dtype(op), [&]<typename Input, typename Half>(Input, Half) {
    checker.aligned("x", op.x);
    check_packets(checker, "up", op.up);
    checker.aligned("out", op.out.values);
    const RowLayout layout = activate_layout(checker, op.x.rows, op.x.cols, launcher.limits());
    const auto kernel = layout.packets == kActivateFewRowsPackets
                            ? activate<Input, Half, kActivateFewRowsPackets>
                            : activate<Input, Half, kActivateManyRowsPackets>;
    launch("launching Activate", kernel, grid_of(layout, op.x.rows), launcher, op);
  });
}

}  // namespace weft::cuda
