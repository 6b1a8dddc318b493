#include "weft/engine/model/families/families.h"

namespace weft::families {

ModelSpec gpt2(const Config& given) {
  const Config config =
      given.with_defaults(R"({"n_positions": 1024, "tie_word_embeddings": true})");
  ModelSpec spec = gpt2_like(config);
  spec.names = {.prefix = "transformer.",
                .token_embedding = "wte",
                .position_embedding = "wpe",
                .layers = "h",
                .attention_norm = "ln_1",
                .fused_qkv = "attn.c_attn",
                .attention_out = "attn.c_proj",
                .mlp_norm = "ln_2",
                .mlp_up = "mlp.c_fc",
                .mlp_down = "mlp.c_proj",
                .final_norm = "ln_f"};
  spec.transposed_weights = true;
  const bool by_head = config.get<bool>("scale_attn_weights", true);
  const bool by_depth = config.get<bool>("scale_attn_by_inverse_layer_idx", false);
  for (int depth = 1; LayerSpec & layer : spec.layers) {
    if (!by_head) layer.attention_scale = 1;
    if (by_depth) layer.attention_scale /= static_cast<float>(depth++);
  }
  return spec;
}

}  // namespace weft::families
