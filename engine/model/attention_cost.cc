#include "weft/engine/model/attention_cost.h"

#include <algorithm>

namespace weft {
namespace {

// Measured on an H100. Only their ratios matter.
constexpr double kHalfGemmFlops = 780e12;
constexpr double kQuantizedGemmFlops = 1400e12;
constexpr double kPrefillAttentionFlops = 720e12;
constexpr double kDecodeAttentionBytesPerSecond = 3e12;

}  // namespace

AttentionCost::AttentionCost(const ModelSpec& spec, DType layer_format) {
  const double query = 1.0 * spec.query_heads * spec.head_size;
  const double kv = 2.0 * spec.kv_heads * spec.head_size;
  const double layers = std::max<double>(spec.layers.size(), 1);
  const double gemm_seconds = 2 * spec.layer_weights(spec.experts.per_token) / layers /
                              (is_float(layer_format) ? kHalfGemmFlops : kQuantizedGemmFlops);
  prefill_key_ = static_cast<float>(4 * query / kPrefillAttentionFlops / gemm_seconds);
  decode_key_ = static_cast<float>(kv / kDecodeAttentionBytesPerSecond / gemm_seconds);
  for (const LayerSpec& layer : spec.layers) {
    window_ = std::max(window_, layer.window);
    if (layer.window > 0) windowed_share_ += static_cast<float>(1 / layers);
  }
}

std::vector<float> AttentionCost::of_rows(std::span<const Segment> segments,
                                          DType cache_dtype) const {
  std::vector<float> costs;
  for (const Segment& segment : segments) {
    const float per_key =
        segment.rows == 1 ? decode_key_ * static_cast<float>(size_of(cache_dtype)) : prefill_key_;
    for (int position = segment.context - segment.rows; position < segment.context; ++position) {
      const auto hidden = static_cast<float>(visible_keys(position, window_).begin);
      costs.push_back(1 + per_key * (static_cast<float>(position + 1) - windowed_share_ * hidden));
    }
  }
  return costs;
}

}  // namespace weft
