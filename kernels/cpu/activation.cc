#include <cmath>
#include <numbers>
#include <vector>

#include "weft/kernels/cpu/ops.h"
#include "weft/kernels/cpu/row_io.h"
#include "weft/kernels/cpu/row_tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/activation.cc"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// x becomes x * sigmoid(gate(x)). The row is padded to whole vectors.
void apply_gate(SigmoidGate gate, std::vector<float>& row) {
  const Floats floats;
  const auto largest_exponent = hn::Set(floats, 87);  // Beyond it Exp overflows.
  for (std::size_t i = 0; i < row.size(); i += hn::Lanes(floats)) {
    const auto x = hn::LoadU(floats, &row[i]);
    const auto slope =
        hn::MulAdd(hn::Mul(x, x), hn::Set(floats, -gate.cubic), hn::Set(floats, -gate.linear));
    const auto odds = hn::Exp(floats, hn::Min(hn::Mul(x, slope), largest_exponent));
    hn::StoreU(hn::Div(x, hn::Add(odds, hn::Set(floats, 1))), floats, &row[i]);
  }
}

void activate_rows(const Activate& op, Range rows) {
  const int lanes = static_cast<int>(hn::Lanes(Floats()));
  std::vector<float> x(round_up(op.x.cols, lanes));
  std::vector<float> up(x.size());
  for (int row = rows.begin; row < rows.end; ++row) {
    load_row(op.x, op.x_scale, row, x.data());
    if (op.function == Activation::kGeluErf) {
      for (float& value : x) value *= std::erfc(-value / std::numbers::sqrt2_v<float>) / 2;
    } else if (op.function != Activation::kIdentity) {
      apply_gate(gate_of(op.function), x);
    }
    if (op.up.present()) {
      load_row(op.up, op.up_scale, row, up.data());
      for (std::size_t i = 0; i < x.size(); i += lanes) {
        hn::StoreU(hn::Mul(hn::LoadU(Floats(), &x[i]), hn::LoadU(Floats(), &up[i])), Floats(),
                   &x[i]);
      }
    }
    store_row(x.data(), op.out, row);
  }
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(activate_rows);

void run(const Activate& op, ThreadPool& pool) {
  for_each_row_range(pool, op.x,
                     [&](Range rows) { HWY_DYNAMIC_DISPATCH(activate_rows)(op, rows); });
}

}  // namespace weft::cpu
#endif
