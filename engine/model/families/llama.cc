// Llama, and the families that differ from it in a few options.
#include <algorithm>

#include "weft/engine/model/families/families.h"
#include "weft/kernels/core/experts.h"

namespace weft::families {
namespace {

constexpr std::string_view kQwenDefaults = R"({"num_key_value_heads": 32,
  "max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28})";

ModelSpec rotary_llama(const Config& config) {
  ModelSpec spec = llama_like(config);
  read_rope(config, spec);
  return spec;
}

ModelSpec qwen3_like(const Config& config) {
  ModelSpec spec = rotary_llama(config);
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", false);
  spec.names.query_norm = "self_attn.q_norm";
  spec.names.key_norm = "self_attn.k_norm";
  return spec;
}

void read_qwen_windows(const Config& config, ModelSpec& spec) {
  if (!config.get<bool>("use_sliding_window", false)) return;
  read_windows(config, spec, [&](int i) { return i >= config.get<int>("max_window_layers"); });
}

ExpertSpec read_experts(const Config& config, const std::string& count_key,
                        const std::string& width_key) {
  const int count = read_count(config, count_key, kMaxExperts);
  return {
      .count = count,
      .per_token = read_count(config, "num_experts_per_tok", std::min(count, kMaxExpertsPerToken)),
      .width = read_count(config, width_key, Config::kLargestSize / count)};
}

}  // namespace

ModelSpec llama(const Config& config) {
  ModelSpec spec = rotary_llama(config);
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", false);
  spec.mlp_bias = config.get<bool>("mlp_bias", false);
  return spec;
}

ModelSpec mistral(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 8,
    "max_position_embeddings": 131072, "sliding_window": 4096})");
  ModelSpec spec = rotary_llama(config);
  read_windows(config, spec, [](int) { return true; });
  return spec;
}

ModelSpec mixtral(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5,
    "max_position_embeddings": 131072, "rope_theta": 1e6, "num_local_experts": 8,
    "num_experts_per_tok": 2})");
  ModelSpec spec = rotary_llama(config);
  read_window(config, spec);
  spec.experts = read_experts(config, spelling(config, {"num_experts", "num_local_experts"}),
                              "intermediate_size");
  spec.names.experts = {"block_sparse_moe.gate", "block_sparse_moe.experts", "w1", "w3", "w2"};
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  return spec;
}

ModelSpec phi3(const Config& given) {
  const Config config = given.with_defaults(R"({"rms_norm_eps": 1e-5,
    "max_position_embeddings": 4096, "original_max_position_embeddings": 4096})");
  ModelSpec spec = llama_like(config);
  read_rope(config, spec, {.may_be_partial = true, .yarn_is_longrope = true});
  read_window(config, spec);
  ModuleNames& names = spec.names;
  names.query = names.key = names.value = names.mlp_gate = names.mlp_up = "";
  return spec;
}

ModelSpec qwen2(const Config& given) {
  const Config config = given.with_defaults(kQwenDefaults);
  ModelSpec spec = rotary_llama(config);
  spec.qkv_bias = true;
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec qwen3(const Config& given) {
  const Config config = given.with_defaults(R"({"head_dim": 128})").with_defaults(kQwenDefaults);
  ModelSpec spec = qwen3_like(config);
  read_qwen_windows(config, spec);
  return spec;
}

ModelSpec qwen3_moe(const Config& given) {
  const Config config = given.with_defaults(R"({"num_key_value_heads": 4, "sliding_window": 4096,
    "max_position_embeddings": 32768, "num_experts": 128, "num_experts_per_tok": 8,
    "moe_intermediate_size": 768})");
  ModelSpec spec = qwen3_like(config);
  if (config.get<bool>("use_sliding_window", false)) read_window(config, spec);
  const std::string count_key = spelling(config, {"num_local_experts", "num_experts"});
  if (config.get<int>(count_key) == 0) return spec;

  spec.experts = read_experts(config, count_key, "moe_intermediate_size");
  spec.experts.renormalize = config.get<bool>("norm_topk_prob", false);
  spec.names.experts = {"mlp.gate", "mlp.experts", "gate_proj", "up_proj", "down_proj"};
  using Indices = std::vector<std::int64_t>;
  const auto dense = config.get<Indices>("mlp_only_layers", Indices());
  const int step = config.size("decoder_sparse_step", 1);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    spec.layers[i].has_experts = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  }
  return spec;
}

}  // namespace weft::families
