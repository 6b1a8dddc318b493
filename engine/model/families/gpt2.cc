#include <cmath>

#include "weft/engine/model/families/families.h"

namespace weft::families {

ModelSpec gpt2(const Config& config) {
  const int width = config.size("n_embd");
  const int heads = config.size("n_head");
  if (width % heads != 0) config.refuse("n_head", "does not divide n_embd");
  ModelSpec spec{.vocab_size = config.size("vocab_size"),
                 .max_positions = config.size("n_positions", 1024),
                 .width = width,
                 .mlp_width = config.size("n_inner", 4 * width),
                 .query_heads = heads,
                 .kv_heads = heads,
                 .head_size = width / heads,
                 .norm = NormKind::kLayer,
                 .norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5)),
                 .activation = read_activation(config, "activation_function", "gelu_new"),
                 .qkv_bias = true,
                 .attention_out_bias = true,
                 .mlp_bias = true,
                 .tied_head = config.get<bool>("tie_word_embeddings", true),
                 .names = {.prefix = "transformer.",
                           .token_embedding = "wte",
                           .position_embedding = "wpe",
                           .layers = "h",
                           .attention_norm = "ln_1",
                           .fused_qkv = "attn.c_attn",
                           .attention_out = "attn.c_proj",
                           .mlp_norm = "ln_2",
                           .mlp_up = "mlp.c_fc",
                           .mlp_down = "mlp.c_proj",
                           .final_norm = "ln_f"},
                 .transposed_weights = true};
  const float scale = config.get<bool>("scale_attn_weights", true)
                          ? 1 / std::sqrt(static_cast<float>(spec.head_size))
                          : 1;
  const bool by_depth = config.get<bool>("scale_attn_by_inverse_layer_idx", false);
  for (int depth = 1; depth <= config.size("n_layer"); ++depth) {
    spec.layers.push_back({.attention_scale = by_depth ? scale / depth : scale});
  }
  return spec;
}

}  // namespace weft::families
