// The scales with which a checkpoint was calibrated for an FP8 KV cache.
#pragma once

#include <string>
#include <vector>

#include "weft/engine/weights/tensor_source.h"

namespace weft {

// One for each KV head of the model, or none if the checkpoint has none.
struct StoredKvScales {
  std::vector<float> keys;
  std::vector<float> values;
};

// `attention` is the module that holds a layer's projections.
StoredKvScales read_kv_scales(const TensorSource& source, const std::string& attention,
                              int kv_heads);

}  // namespace weft
