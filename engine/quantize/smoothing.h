// SmoothQuant: a channel is divided by a factor where it is made and multiplied by it where it is
// read. The model computes the same, but outliers are shared between activations and weights.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/quantize/column_stats.h"
#include "weft/engine/quantize/inventory.h"
#include "weft/engine/quantize/settings.h"

namespace weft::quantize {

// A factor for each of the input's sources: activation^strength / weight^(1 - strength), over the
// median of all. int8 takes their peaks, which set its scales. int4 takes their root mean squares,
// because only its weights are rounded and an error counts by the square of its activation.
std::vector<float> smoothing_factors(const GemmInput& input, const ColumnStats& activations,
                                     const ColumnStats& weights, const Settings& settings);

// Moves each factor so that the norm's gain over it, less `offset`, is a value of `dtype`.
// Otherwise rounding the new gain to 16 bits would cost as much as rounding the weights to 8.
void fit_to_gains(std::span<float> factors, std::span<const float> weights, float offset,
                  DType dtype);

}  // namespace weft::quantize
