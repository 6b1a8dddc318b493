#include "weft/engine/model/families/families.h"

namespace weft::families {

ModelSpec gpt_neox(const Config& given) {
  const Config config = given.with_defaults(R"({"max_position_embeddings": 2048,
    "layer_norm_eps": 1e-5, "hidden_act": "gelu", "partial_rotary_factor": 0.25})");
  ModelSpec spec = gpt_like(config, {.width = "hidden_size",
                                     .heads = "num_attention_heads",
                                     .layers = "num_hidden_layers",
                                     .epsilon = "layer_norm_eps"});
  spec.max_positions = config.size("max_position_embeddings");
  spec.mlp_width = config.size("intermediate_size");
  spec.activation = read_activation(config, "hidden_act");
  spec.qkv_bias = spec.attention_out_bias = config.get<bool>("attention_bias", true);
  if (config.get<bool>("use_parallel_residual", true)) spec.wiring = Wiring::kParallel;
  read_rope(config, spec,
            {.theta = spelling(config, {"rotary_emb_base", "rope_theta"}),
             .share = spelling(config, {"rotary_pct", "partial_rotary_factor"}),
             .may_be_partial = true});
  spec.names = {.prefix = "gpt_neox.",
                .token_embedding = "embed_in",
                .layers = "layers",
                .attention_norm = "input_layernorm",
                .fused_qkv = "attention.query_key_value",
                .attention_out = "attention.dense",
                .mlp_norm = "post_attention_layernorm",
                .mlp_up = "mlp.dense_h_to_4h",
                .mlp_activation = "mlp.act",
                .mlp_down = "mlp.dense_4h_to_h",
                .final_norm = "final_layer_norm",
                .head = "embed_out",
                .other_head = "lm_head"};
  spec.qkv_by_head = true;
  return spec;
}

}  // namespace weft::families
