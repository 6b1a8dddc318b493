#include "weft/engine/quantize/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace weft::quantize {
namespace {

constexpr float kLeastScale = 0x1p-24F;  // The least that float16 holds.
constexpr float kLowestCode = -8;
constexpr float kHighestCode = 7;
// From the scale that clips nothing down to 0.625 of it.
constexpr int kCandidates = 16;
constexpr float kCandidateStep = 0.025F;

float nearest_code(float quotient) {
  // Floats of this size have no fraction. Unlike nearbyint, it is no call, and so vectorizes.
  constexpr float kWhole = 0x1.8p23F;
  const float code = quotient + kWhole - kWhole;
  const float raised = code < kLowestCode ? kLowestCode : code;
  return raised > kHighestCode ? kHighestCode : raised;
}

float best_scale(std::span<const float> weights, std::span<const float> importance, DType dtype) {
  const auto [low, high] = std::ranges::minmax(weights);
  const float widest = std::max(low / kLowestCode, high / kHighestCode);
  std::array<float, kCandidates> scales{};
  for (int c = 0; c < kCandidates; ++c) {
    scales[c] = std::max(widest * (1 - kCandidateStep * static_cast<float>(c)), kLeastScale);
  }
  round_to(dtype, scales);

  std::array<float, kCandidates> errors{};
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (int c = 0; c < kCandidates; ++c) {
      const float error = weights[i] - nearest_code(weights[i] / scales[c]) * scales[c];
      errors[c] += importance[i] * error * error;
    }
  }
  return scales[std::ranges::min_element(errors) - errors.begin()];
}

}  // namespace

void round_to(DType dtype, std::span<float> values) {
  for (float& value : values) {
    float narrow = 0;
    from_floats({&value, 1}, dtype, &narrow);
    to_floats(dtype, &narrow, {&value, 1});
  }
}

float round_to_bytes(std::span<float> weights, DType code_dtype, DType scale_dtype,
                     std::byte* codes) {
  float peak = 0;
  for (const float weight : weights) peak = std::max(peak, std::abs(weight));
  float scale = std::max(peak / quantized_peak(code_dtype), kLeastScale);
  round_to(scale_dtype, {&scale, 1});
  for (float& weight : weights) weight /= scale;
  from_floats(weights, code_dtype, codes);
  return scale;
}

void round_to_nibbles(std::span<const float> weights, std::span<const float> importance,
                      DType scale_dtype, std::span<float> scales, std::byte* codes) {
  const std::size_t group = weights.size() / scales.size();
  for (std::size_t begin = 0; float& scale : scales) {
    scale =
        best_scale(weights.subspan(begin, group), importance.subspan(begin, group), scale_dtype);
    const auto nibble = [&](std::size_t i) {
      return static_cast<int>(nearest_code(weights[i] / scale) - kLowestCode);
    };
    for (std::size_t i = begin; i < begin + group; i += 2) {
      codes[i / 2] = static_cast<std::byte>(nibble(i) | nibble(i + 1) << 4);
    }
    begin += group;
  }
}

}  // namespace weft::quantize
