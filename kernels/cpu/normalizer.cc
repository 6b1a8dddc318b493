#include "weft/kernels/cpu/normalizer.h"

#include <cmath>
#include <numeric>

#include "weft/kernels/cpu/row_io.h"

namespace weft::cpu {

Normalizer::Normalizer(const Norm& norm) : kind_(norm.kind), epsilon_(norm.epsilon) {
  if (kind_ == NormKind::kNone) return;
  weight_.resize(norm.weight.cols);
  bias_.resize(norm.weight.cols);
  load_row(norm.weight, 0, weight_.data());
  if (norm.bias.present()) load_row(norm.bias, 0, bias_.data());
}

void Normalizer::apply(std::span<float> row) const {
  if (kind_ == NormKind::kNone) return;
  const auto width = static_cast<double>(row.size());
  if (kind_ == NormKind::kLayer) {
    const auto mean = static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0) / width);
    for (float& value : row) value -= mean;
  }
  const double squares = std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0);
  const auto factor = static_cast<float>(1 / std::sqrt(squares / width + epsilon_));
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = row[i] * factor * weight_[i] + bias_[i];
}

}  // namespace weft::cpu
