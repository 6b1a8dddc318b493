#include "weft/engine/model/families/families.h"

namespace weft::families {

ModelSpec gptj(const Config& given) {
  const Config config = given.with_defaults(R"({"n_positions": 2048, "rotary_dim": 64})");
  ModelSpec spec = gpt2_like(config);
  spec.wiring = Wiring::kParallel;
  spec.qkv_bias = spec.attention_out_bias = false;
  spec.head_bias = true;
  const int dims = read_count(config, "rotary_dim", spec.head_size);
  if (dims % 2 != 0) config.refuse("rotary_dim", "is odd");
  spec.ropes = {plain_rope(dims, 10000)};
  spec.ropes.front().pairing = Rotary::Pairing::kNeighbours;
  if (config.section("rope_scaling")) {
    config.refuse("rope_scaling", "is not implemented for this family");
  }
  spec.names = {.prefix = "transformer.",
                .token_embedding = "wte",
                .layers = "h",
                .attention_norm = "ln_1",
                .query = "attn.q_proj",
                .key = "attn.k_proj",
                .value = "attn.v_proj",
                .attention_out = "attn.out_proj",
                .mlp_norm = "ln_1",
                .mlp_up = "mlp.fc_in",
                .mlp_activation = "mlp.act",
                .mlp_down = "mlp.fc_out",
                .final_norm = "ln_f"};
  return spec;
}

}  // namespace weft::families
