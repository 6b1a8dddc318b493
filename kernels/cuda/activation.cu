#include <numbers>

#include "weft/kernels/cuda/ops.h"
#include "weft/kernels/cuda/row_share.cuh"
#include "weft/kernels/cuda/sigmoid_gate.cuh"

namespace weft::cuda {
namespace {

__device__ Floats activated(Activation function, const Floats& floats) {
  if (function == Activation::kIdentity) return floats;
  if (function == Activation::kGeluErf) {
    return map([](float x) { return x / 2 * (1 + erff(x * (1 / std::numbers::sqrt2_v<float>))); },
               floats);
  }
  const SigmoidGate gate = gate_of(function);
  return map([=](float x) { return sigmoid_gated(gate, x); }, floats);
}

template <typename Half, int kPackets, Forms kForms>
__global__ __launch_bounds__(kMaxBlockThreads) void activate(const Activate op) {
  admit_next_kernel();
  RowShare<Half, kPackets, kForms> share(op.x.cols);
  const int row = RowTeam::row();
  await_previous_kernel();

  const auto result = share.with_elements(op.x, [&]<typename Element>(Element) {
    const auto x = share.template load<Element>(op.x, row);
    // The registers do not hold both operands at once if they are sums.
    constexpr bool kUpLater = std::is_same_v<Element, std::int32_t>;
    auto up = share.template load<Element>(kUpLater ? Matrix{} : op.up, row);
    const float x_factor = share.factor_of(op.x_scale, row);
    const float up_factor = share.factor_of(op.up_scale, row);
    std::array<Floats, kPackets> y;
    share.each([&](int i) {
      if (kUpLater) share.template load_into<Element>(up[i], op.up, row, i);
      y[i] = activated(op.function, share.scaled(widen<Element>(x[i]), x_factor));
      if (op.up.data != nullptr) y[i] = y[i] * share.scaled(widen<Element>(up[i]), up_factor);
    });
    return y;
  });
  share.store(result, op.out, row);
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
  const bool common =
      is_common(op.x, op.x_scale) && is_common(op.up, op.up_scale) && is_common(op.out);
  with_forms(checker, float_dtype(op), common, [&]<typename Half, Forms kForms>() {
    checker.aligned("x", op.x);
    check_packets(checker, "up", op.up);
    checker.aligned("out", op.out.values);
    const RowLayout layout = activate_layout(checker, op.x.rows, op.x.cols, launcher.limits());
    const auto kernel = layout.packets == kActivateFewRowsPackets
                            ? activate<Half, kActivateFewRowsPackets, kForms>
                            : activate<Half, kActivateManyRowsPackets, kForms>;
    launch("launching Activate", kernel, grid_of(layout, op.x.rows), launcher, op);
  });
}

}  // namespace weft::cuda
