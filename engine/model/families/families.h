// The model families. Each turns its config.json into a ModelSpec and has a row in spec.cc.
#pragma once

#include <initializer_list>

#include "weft/engine/model/spec.h"
#include "weft/engine/weights/config.h"

namespace weft::families {

ModelSpec bloom(const Config& given);
ModelSpec gemma(const Config& given);
ModelSpec gemma2(const Config& given);
ModelSpec gemma3(const Config& config);
ModelSpec gemma3_text(const Config& given);
ModelSpec gpt2(const Config& given);
ModelSpec gpt_neox(const Config& given);
ModelSpec gptj(const Config& given);
ModelSpec llama(const Config& config);
ModelSpec mistral(const Config& given);
ModelSpec mixtral(const Config& given);
ModelSpec phi3(const Config& given);
ModelSpec qwen2(const Config& given);
ModelSpec qwen3(const Config& given);
ModelSpec qwen3_moe(const Config& given);

// What families start from. Neither has RoPE yet.

// Llama's keys and names, without biases.
ModelSpec llama_like(const Config& given, const std::string& activation_key = "hidden_act");

struct GptKeys {
  std::string width;
  std::string heads;
  std::string layers;
  std::string epsilon;
};
// Layer norms, a KV head for each query head, an ungated MLP of four times the width, and biases.
ModelSpec gpt_like(const Config& config, const GptKeys& keys);
// The same with GPT-2's keys, and transformers' other names for them.
ModelSpec gpt2_like(const Config& given);

// Readers of what families have in common.

// Of several names for one setting, the first that is there, or else the last.
std::string spelling(const Config& config, std::initializer_list<const char*> keys);
int read_count(const Config& config, const std::string& key, int most);
// Positive, even in float32.
float read_float(const Config& config, const std::string& key);
Activation read_activation(const Config& config, const std::string& key);
std::optional<DType> read_dtype(const Config& config);
// Gives sliding_window to the layers that layer_types says, or without it, to those that `slides`.
void read_windows(const Config& config, ModelSpec& spec, const std::function<bool(int)>& slides);
// Gives it to all layers.
void read_window(const Config& config, ModelSpec& spec);
void refuse_other_attention(const Config& config, const ModelSpec& spec);

// Where a config has one RoPE, and what it may say there.
struct RopeKeys {
  std::string theta = "rope_theta";
  std::string share = "partial_rotary_factor";
  std::string layer_type{};  // Its section of rope_parameters, if that has one for each type.
  bool takes_rope_scaling = true;
  bool may_be_partial = false;
  bool yarn_is_longrope = false;
  bool counts_scaled_positions = false;  // In max_position_embeddings, whatever the scaling.
};
// Adds one to a spec that has its head size and positions, and scales those.
void read_rope(const Config& config, ModelSpec& spec, const RopeKeys& keys = {});
RopeSpec plain_rope(int dims, double theta);

}  // namespace weft::families
