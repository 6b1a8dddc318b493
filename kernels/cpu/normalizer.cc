#include "weft/kernels/cpu/normalizer.h"

#include <cmath>
#include <numeric>

#include "weft/kernels/cpu/row_io.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "weft/kernels/cpu/normalizer.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace weft::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// In double, where no square of a float overflows.
double sum_of_squares(std::span<const float> row) {
  const hn::ScalableTag<double> doubles;
  const std::size_t lanes = hn::Lanes(doubles);
  const auto add_squares = [&](std::size_t first, auto sums) HWY_ATTR {
    const hn::Rebind<float, decltype(doubles)> floats;
    const auto values = hn::PromoteTo(doubles, hn::LoadU(floats, &row[first]));
    return hn::MulAdd(values, values, sums);
  };
  auto even = hn::Zero(doubles);
  auto odd = hn::Zero(doubles);
  std::size_t i = 0;
  for (; i + 2 * lanes <= row.size(); i += 2 * lanes) {
    even = add_squares(i, even);
    odd = add_squares(i + lanes, odd);
  }
  double sum = hn::GetLane(hn::SumOfLanes(doubles, hn::Add(even, odd)));
  for (; i < row.size(); ++i) sum += static_cast<double>(row[i]) * row[i];
  return sum;
}

void divide_by_rms(std::span<float> row, float epsilon, const float* weight, const float* bias) {
  const double mean_square = sum_of_squares(row) / static_cast<double>(row.size());
  const auto factor = static_cast<float>(1 / std::sqrt(mean_square + epsilon));
  const hn::ScalableTag<float> floats;
  std::size_t i = 0;
  for (; i + hn::Lanes(floats) <= row.size(); i += hn::Lanes(floats)) {
    const auto unit = hn::Mul(hn::LoadU(floats, &row[i]), hn::Set(floats, factor));
    hn::StoreU(hn::MulAdd(unit, hn::LoadU(floats, weight + i), hn::LoadU(floats, bias + i)), floats,
               &row[i]);
  }
  for (; i < row.size(); ++i) row[i] = row[i] * factor * weight[i] + bias[i];
}

}  // namespace
}  // namespace weft::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::cpu {

HWY_EXPORT(divide_by_rms);

Normalizer::Normalizer(const Norm& norm) : kind_(norm.kind), epsilon_(norm.epsilon) {
  if (kind_ == NormKind::kNone) return;
  weight_.resize(norm.weight.cols);
  bias_.resize(norm.weight.cols);
  load_row(norm.weight, 0, weight_.data());
  for (float& weight : weight_) weight += norm.weight_offset;
  if (norm.bias.present()) load_row(norm.bias, 0, bias_.data());
}

void Normalizer::apply(std::span<float> row) const {
  if (kind_ == NormKind::kNone) return;
  const auto width = static_cast<double>(row.size());
  if (kind_ == NormKind::kLayer) {
    const auto mean = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0) / width);
    for (float& value : row) value -= mean;
  }
  HWY_DYNAMIC_DISPATCH(divide_by_rms)(row, epsilon_, weight_.data(), bias_.data());
}

}  // namespace weft::cpu
#endif
