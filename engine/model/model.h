// One rank's shard of a model, loaded: a list of stages, and the head that follows them.
#pragma once

#include <optional>
#include <vector>

#include "weft/engine/model/attention_cost.h"
#include "weft/engine/model/spec.h"
#include "weft/engine/stage/linear.h"
#include "weft/engine/step/scheme_report.h"
#include "weft/engine/weights/sharding.h"
#include "weft/engine/weights/tensor_source.h"

namespace weft {

// Device memory, [kv_heads] each: see KvCache. Null stands for 1.
struct KvScales {
  const float* keys = nullptr;
  const float* values = nullptr;
};

struct Model {
  std::vector<Arena> memory;  // Holds the weights.
  Pipeline pipeline;          // Its last seam has one output: what the head reads.
  Linear head;                // This rank's padded share of the vocabulary.
  float logit_cap = 0;        // If positive, see CapLogits.
  HeadMap heads;
  std::vector<KvScales> kv_scales;  // By layer.
  AttentionCost attention_cost;
  SchemeReport quantized;
};

struct LoadOptions {
  Rank rank;
  DType dtype = DType::kBF16;
  // Quantizes the layers of a checkpoint of floats: to int8 (kUint8), FP8 or int4. The embedding
  // and head stay floats.
  std::optional<Coding> quantize{};
  bool fp8_cache = false;  // No other cache has scales.
  // Tokens of the longest sequence, which fix RoPE's frequencies. Empty is the model's default.
  std::optional<int> max_length{};
};

Model load_model(const ModelSpec& spec, TensorSource& source, Device& device,
                 const LoadOptions& options);

}  // namespace weft
