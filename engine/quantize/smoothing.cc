#include "weft/engine/quantize/smoothing.h"

#include <algorithm>
#include <cmath>

#include "weft/engine/quantize/rounding.h"

namespace weft::quantize {
namespace {

// A channel that the calibration text left quiet must not drown the others when another text wakes
// it, nor overflow float16.
constexpr float kLeastFactor = 1.0F / 8;
constexpr float kGreatestFactor = 256;

std::vector<double> sizes_by_source(const GemmInput& input, const ColumnStats& stats, bool peaks) {
  std::vector<double> sizes(input.sources());
  for (int channel = 0; channel < input.width; ++channel) {
    double& size = sizes[input.source_of(channel)];
    size = peaks ? std::max<double>(size, stats.peak(channel))
                 : std::sqrt(size * size + stats.mean_square(channel));
  }
  return sizes;
}

}  // namespace

std::vector<float> smoothing_factors(const GemmInput& input, const ColumnStats& activations,
                                     const ColumnStats& weights, const Settings& settings) {
  const bool peaks = settings.scheme == Scheme::kInt8;
  const std::vector<double> x = sizes_by_source(input, activations, peaks);
  const std::vector<double> w = sizes_by_source(input, weights, peaks);
  const double strength = settings.smoothing_strength;
  const auto is_live = [&](int i) { return x[i] > 0 && w[i] > 0; };
  const auto balance = [&](int i) {
    return std::pow(x[i], strength) / std::pow(w[i], 1 - strength);
  };

  std::vector<float> factors(input.sources(), 1);
  std::vector<double> live;
  for (int i = 0; i < input.sources(); ++i) {
    if (is_live(i)) live.push_back(balance(i));
  }
  const auto median = live.begin() + std::ssize(live) / 2;
  std::ranges::nth_element(live, median);
  for (int i = 0; i < input.sources(); ++i) {
    if (!is_live(i)) continue;
    factors[i] =
        std::clamp(static_cast<float>(balance(i) / *median), kLeastFactor, kGreatestFactor);
  }
  return factors;
}

void fit_to_gains(std::span<float> factors, std::span<const float> weights, float offset,
                  DType dtype) {
  std::vector<float> smoothed(weights.size());
  std::ranges::transform(weights, factors, smoothed.begin(), [&](float weight, float factor) {
    return (weight + offset) / factor - offset;
  });
  round_to(dtype, smoothed);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float gain = smoothed[i] + offset;
    factors[i] = std::isnormal(gain) ? (weights[i] + offset) / gain : 1;
  }
}

}  // namespace weft::quantize
