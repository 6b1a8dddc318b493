// The three generations of Gemma, each of which adds to the one before.
#include <cmath>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

constexpr std::string_view kDefaults = R"({"head_dim": 256, "max_position_embeddings": 8192,
  "tie_word_embeddings": true})";
constexpr std::string_view kLaterDefaults = R"({"num_key_value_heads": 4, "sliding_window": 4096,
  "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256})";

ModelSpec gemma_like(const Config& config, const std::string& activation_key) {
  ModelSpec spec = llama_like(config.with_defaults(kDefaults), activation_key);
  spec.norm_weight_offset = 1;
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.width));
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", false);
  return spec;
}

ModelSpec gemma2_like(const Config& config) {
  const auto read_cap = [&](const std::string& key) {
    return config.find<double>(key) ? read_float(config, key) : 0;
  };
  ModelSpec spec = gemma_like(config, "hidden_activation");
  spec.score_cap = read_cap("attn_logit_softcapping");
  spec.logit_cap = read_cap("final_logit_softcapping");
  spec.overflows_float16 = true;
  for (LayerSpec& layer : spec.layers) {
    layer.attention_scale = 1 / std::sqrt(read_float(config, "query_pre_attn_scalar"));
  }
  spec.names.attention_out_norm = "post_attention_layernorm";
  spec.names.mlp_norm = "pre_feedforward_layernorm";
  spec.names.mlp_out_norm = "post_feedforward_layernorm";
  return spec;
}

}  // namespace

ModelSpec gemma(const Config& given) {
  const Config config =
      given.with_defaults(R"({"num_key_value_heads": 16, "hidden_act": "gelu_pytorch_tanh"})");
  const bool corrected = config.find<std::string>("hidden_activation").has_value();
  ModelSpec spec = gemma_like(config, corrected ? "hidden_activation" : "hidden_act");
  // The published configs say "gelu" for the tanh form that the models were trained with.
  if (!corrected && spec.activation == Activation::kGeluErf)
    spec.activation = Activation::kGeluTanh;
  read_rope(config, spec);
  return spec;
}

ModelSpec gemma2(const Config& given) {
  const Config config =
      given.with_defaults(R"({"attn_logit_softcapping": 50, "final_logit_softcapping": 30})")
          .with_defaults(kLaterDefaults);
  ModelSpec spec = gemma2_like(config);
  read_rope(config, spec);
  read_windows(config, spec, [](int i) { return i % 2 == 0; });
  return spec;
}

ModelSpec gemma3_text(const Config& given) {
  // A text_config leaves out whatever has its default, sizes too.
  constexpr std::string_view kOwnDefaults = R"({"vocab_size": 262208, "hidden_size": 2304,
    "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
    "max_position_embeddings": 131072, "rope_theta": 1e6, "sliding_window_pattern": 6})";
  const Config config = given.with_defaults(kOwnDefaults).with_defaults(kLaterDefaults);
  ModelSpec spec = gemma2_like(config);
  spec.names.query_norm = "self_attn.q_norm";
  spec.names.key_norm = "self_attn.k_norm";
  read_windows(config, spec,
               [&](int i) { return (i + 1) % config.size("sliding_window_pattern") != 0; });
  read_rope(config, spec, {.layer_type = "full_attention", .counts_scaled_positions = true});
  read_rope(config, spec,
            {.theta = "rope_local_base_freq",
             .layer_type = "sliding_attention",
             .takes_rope_scaling = false,
             .counts_scaled_positions = true});
  config.size("sliding_window");  // Only a window tells the two kinds of layer apart.
  for (LayerSpec& layer : spec.layers) layer.rope = layer.window > 0 ? 1 : 0;
  return spec;
}

ModelSpec gemma3(const Config& config) {
  const std::optional<Config> text = config.section("text_config");
  if (!text) config.refuse("text_config", "is missing");
  ModelSpec spec = gemma3_text(*text);
  refuse_other_attention(*text, spec);
  spec.dtype = read_dtype(*text);
  spec.tied_head = config.get<bool>("tie_word_embeddings", true);
  spec.has_other_parts = true;
  spec.names.prefix = "language_model.model.";
  spec.names.other_prefixes = {"model.language_model.", "language_model."};
  spec.names.head = "language_model.lm_head";
  spec.names.other_head = "lm_head";
  return spec;
}

}  // namespace weft::families
