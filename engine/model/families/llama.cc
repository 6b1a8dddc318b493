// Llama, and the families that differ from it in a few options.
#include <cmath>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

ModelSpec llama_like(const Config& config, std::optional<int> default_head_size = {}) {
  ModelSpec spec{.vocab_size = config.size("vocab_size"),
                 .max_positions = config.size("max_position_embeddings", 2048),
                 .width = config.size("hidden_size"),
                 .mlp_width = config.size("intermediate_size"),
                 .query_heads = config.size("num_attention_heads"),
                 .norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
                 .activation = read_activation(config, "hidden_act", "silu"),
                 .tied_head = config.get<bool>("tie_word_embeddings", false),
                 .names = {.prefix = "model.",
                           .token_embedding = "embed_tokens",
                           .layers = "layers",
                           .attention_norm = "input_layernorm",
                           .fused_qkv = "self_attn.qkv_proj",
                           .query = "self_attn.q_proj",
                           .key = "self_attn.k_proj",
                           .value = "self_attn.v_proj",
                           .attention_out = "self_attn.o_proj",
                           .mlp_norm = "post_attention_layernorm",
                           .fused_gate_up = "mlp.gate_up_proj",
                           .mlp_gate = "mlp.gate_proj",
                           .mlp_up = "mlp.up_proj",
                           .mlp_down = "mlp.down_proj",
                           .final_norm = "norm"}};
  spec.kv_heads = config.size("num_key_value_heads", spec.query_heads);
  if (spec.query_heads % spec.kv_heads != 0) {
    config.refuse("num_key_value_heads", "does not divide num_attention_heads");
  }
  spec.head_size =
      config.size("head_dim", default_head_size.value_or(spec.width / spec.query_heads));
  if (spec.head_size % 2 != 0) config.refuse("head_dim", "is odd, so it cannot be rotated");
  read_rotary(config, spec);
  spec.layers.assign(config.size("num_hidden_layers"),
                     {.attention_scale = 1 / std::sqrt(static_cast<float>(spec.head_size))});
  return spec;
}

// Layers from `first_sliding` on have the window, unless layer_types lists them.
void read_windows(const Config& config, int first_sliding, ModelSpec& spec) {
  const bool unlimited = config.mentions("sliding_window") && !config.find<int>("sliding_window");
  const int window = unlimited ? 0 : config.size("sliding_window", 4096);
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (types && types->size() != spec.layers.size()) {
    config.refuse("layer_types", "does not have num_hidden_layers entries");
  }
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const bool slides = types ? (*types)[i] == "sliding_attention" : i >= first_sliding;
    if (types && !slides && (*types)[i] != "full_attention") {
      config.refuse("layer_types", "has \"" + (*types)[i] + "\", which is not implemented");
    }
    if (slides) spec.layers[i].window = window;
  }
}

void read_qwen_windows(const Config& config, ModelSpec& spec) {
  if (!config.get<bool>("use_sliding_window", false)) return;
  read_windows(config, config.get<int>("max_window_layers", 28), spec);
}

}  // namespace

ModelSpec llama(const Config& config) {
  ModelSpec spec = llama_like(config);
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", false);
  spec.mlp_bias = config.get<bool>("mlp_bias", false);
  return spec;
}

ModelSpec mistral(const Config& config) {
  ModelSpec spec = llama_like(config);
  read_windows(config, 0, spec);
  return spec;
}

ModelSpec qwen2(const Config& config) {
  ModelSpec spec = llama_like(config);
  spec.qkv_bias = true;
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec qwen3(const Config& config) {
  ModelSpec spec = llama_like(config, 128);
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", false);
  spec.names.query_norm = "self_attn.q_norm";
  spec.names.key_norm = "self_attn.k_norm";
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec mixtral(const Config& config) {
  ModelSpec spec = llama_like(config);
  if (config.find<int>("sliding_window")) read_windows(config, 0, spec);
  spec.experts = {config.size("num_local_experts", 8), config.size("num_experts_per_tok", 2),
                  spec.mlp_width};
  spec.names.experts = {"block_sparse_moe.gate", "block_sparse_moe.experts", "w1", "w3", "w2"};
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  return spec;
}

ModelSpec qwen3_moe(const Config& config) {
  ModelSpec spec = qwen3(config);
  spec.experts = {config.size("num_experts", 128), config.size("num_experts_per_tok", 8),
                  config.size("moe_intermediate_size", 768),
                  config.get<bool>("norm_topk_prob", false)};
  spec.names.experts = {"mlp.gate", "mlp.experts", "gate_proj", "up_proj", "down_proj"};
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  return spec;
}

}  // namespace weft::families
