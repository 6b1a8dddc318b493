#include <algorithm>
#include <cmath>
#include <functional>
#include <random>

#include "weft/engine/weights/stored_layer.h"
#include "weft/kernels/core/packed_weights.h"

namespace weft {
namespace {

constexpr float kDeviation = 0.02F;  // Of the weights: see RandomTensors.
constexpr float kPeakDeviations = 4;
constexpr float kLargestInput = 8;

// Each row is a window into one short draw, which repeats.
constexpr int kDrawnWords = 4099;
constexpr int kRowStep = 37;

// The largest magnitude of a code's value.
float peak_of(const Scheme& scheme) {
  if (scheme.numbers == Scheme::Numbers::kFp8) return quantized_peak(DType::kF8);
  return static_cast<float>((1 << (scheme.bits - 1)) - 1);
}

// In fields of `width` bits, each a normal draw.
std::vector<std::uint32_t> draw_words(const Scheme& scheme, int width, std::mt19937& engine) {
  const float peak = peak_of(scheme);
  std::normal_distribution<float> normal(0, std::max(peak / kPeakDeviations, 0.5F));
  const DType dtype = scheme.numbers == Scheme::Numbers::kFp8 ? DType::kF8 : DType::kI8;
  std::vector<std::uint32_t> words(kDrawnWords);
  for (std::uint32_t& word : words) {
    for (int bit = 0; bit < 32; bit += width) {
      const float value = std::clamp(normal(engine), -peak, peak);
      std::uint8_t code = 0;
      from_floats({&value, 1}, dtype, &code);
      if (scheme.packed) code += 1 << (width - 1);
      word |= std::uint32_t{code} << bit;
    }
  }
  return words;
}

}  // namespace

StoredLayer make_random_layer(const Scheme& scheme, const ModuleSpec& module) {
  std::mt19937 engine(std::hash<std::string>{}(module.name));
  const int width = scheme.packed && scheme.bits <= 4 ? 4 : 8;
  const int row_words = ceil_div(module.inputs, 32 / width);
  const std::vector<std::uint32_t> drawn = draw_words(scheme, width, engine);
  const auto words = std::make_shared<std::vector<std::uint32_t>>(
      static_cast<std::size_t>(module.outputs) * kRowStep + row_words);
  for (std::size_t i = 0; i < words->size(); ++i) (*words)[i] = drawn[i % kDrawnWords];

  StoredLayer layer{.scheme = scheme, .codes_tensor = module.name, .memory = words};
  if (scheme.packed) {
    layer.codes = {{words->data(), DType::kI32, module.outputs, row_words, kRowStep},
                   CodeLayout::kAlongRows,
                   width};
  } else {
    const DType dtype = scheme.numbers == Scheme::Numbers::kFp8 ? DType::kF8 : DType::kI8;
    layer.codes = {
        {words->data(), dtype, module.outputs, module.inputs, 4 * kRowStep}, CodeLayout::kBytes, 8};
  }

  const float scale = kDeviation * kPeakDeviations / peak_of(scheme);
  layer.scales = {.tensor = module.name, .values = {scale}};
  if (scheme.numbers == Scheme::Numbers::kTable) {
    layer.scales = {.tensor = module.name, .group_step = 1};
    for (int code = 0; code < kTableEntries; ++code) {
      layer.scales.values.push_back(static_cast<float>(code - 8) * scale);
    }
  }
  if (!scheme.symmetric) layer.zeros = {.values = {static_cast<float>(1 << (width - 1))}};
  if (scheme.act_order && scheme.group > 0) {
    for (int k = 0; k < module.inputs; ++k) layer.group_of_input.push_back(k / scheme.group);
    // Layers of one input have one order.
    std::ranges::shuffle(layer.group_of_input, std::mt19937(module.inputs));
  }
  if (scheme.inputs) {
    layer.input_scale = kLargestInput / quantized_peak(scheme.inputs->dtype);
    layer.input_zero = scheme.inputs->symmetric ? 0 : 1;
  }
  return layer;
}

}  // namespace weft
