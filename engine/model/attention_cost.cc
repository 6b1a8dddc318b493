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
  const double mlp = (spec.names.mlp_gate.empty() ? 2.0 : 3.0) * spec.mlp_width;
  const double gemm_seconds = 2 * (2 * query + kv + mlp) * spec.width /
                              (is_float(layer_format) ? kHalfGemmFlops : kQuantizedGemmFlops);
  prefill_key_ = static_cast<float>(4 * query / kPrefillAttentionFlops / gemm_seconds);
  decode_key_ = static_cast<float>(kv / kDecodeAttentionBytesPerSecond / gemm_seconds);
  if (std::ranges::none_of(spec.layers, [](const LayerSpec& layer) { return layer.window == 0; })) {
    for (const LayerSpec& layer : spec.layers) window_ = std::max(window_, layer.window);
  }
}

std::vector<float> AttentionCost::of_rows(std::span<const Segment> segments,
                                          DType cache_dtype) const {
  std::vector<float> costs;
  for (const Segment& segment : segments) {
    const float per_key =
        segment.rows == 1 ? decode_key_ * static_cast<float>(size_of(cache_dtype)) : prefill_key_;
    for (int position = segment.context - segment.rows; position < segment.context; ++position) {
      costs.push_back(1 + per_key * static_cast<float>(visible_keys(position, window_).size()));
    }
  }
  return costs;
}

}  // namespace weft
