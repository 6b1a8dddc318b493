// What a row's attention costs beside its GEMMs, so that a step can be cut into equal work.
#pragma once

#include <span>
#include <vector>

#include "weft/engine/model/spec.h"
#include "weft/kernels/core/attention.h"

namespace weft {

// From the whole model's shape and never from a shard's, since all ranks must cut alike.
class AttentionCost {
 public:
  AttentionCost() = default;
  AttentionCost(const ModelSpec& spec, DType layer_format);

  // For each row of the segments: 1 for the mean layer's GEMMs, plus its attention.
  std::vector<float> of_rows(std::span<const Segment> segments, DType cache_dtype) const;

 private:
  float prefill_key_ = 0;
  float decode_key_ = 0;  // For each byte of the cache's dtype.
  int window_ = 0;
  float windowed_share_ = 0;  // Of the layers.
};

}  // namespace weft
