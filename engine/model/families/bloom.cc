#include <bit>
#include <cmath>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

// A geometric run for the largest power of two of the heads. The rest lie between its members.
std::vector<float> alibi_slopes(int heads) {
  const auto run = static_cast<int>(std::bit_floor<unsigned>(heads));
  std::vector<float> slopes(heads);
  for (int head = 0; head < heads; ++head) {
    const double place = head < run ? head + 1 : head - run + 0.5;
    slopes[head] = static_cast<float>(std::exp2(-8 * place / run));
  }
  return slopes;
}

}  // namespace

ModelSpec bloom(const Config& given) {
  const Config config =
      given.with_defaults(R"({"layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})");
  ModelSpec spec = gpt_like(config, {.width = spelling(config, {"n_embed", "hidden_size"}),
                                     .heads = spelling(config, {"num_attention_heads", "n_head"}),
                                     .layers = spelling(config, {"num_hidden_layers", "n_layer"}),
                                     .epsilon = "layer_norm_epsilon"});
  spec.max_positions = Config::kLargestSize;
  spec.usual_positions = config.size("seq_length", 2048);
  spec.activation = Activation::kGeluTanh;
  spec.alibi_slopes = alibi_slopes(spec.query_heads);
  if (config.get<bool>("apply_residual_connection_post_layernorm", false)) {
    spec.wiring = Wiring::kNormalizedResidual;
  }
  if (config.get<bool>("slow_but_exact", false) && config.get<int>("pretraining_tp", 1) > 1) {
    config.refuse("slow_but_exact",
                  "is true, under which transformers drops two biases of each "
                  "layer; Weft does not\n  set it to false");
  }
  spec.names = {.prefix = "transformer.",
                .token_embedding = "word_embeddings",
                .embedding_norm = "word_embeddings_layernorm",
                .layers = "h",
                .attention_norm = "input_layernorm",
                .fused_qkv = "self_attention.query_key_value",
                .attention_out = "self_attention.dense",
                .mlp_norm = "post_attention_layernorm",
                .mlp_up = "mlp.dense_h_to_4h",
                .mlp_activation = "mlp.gelu_impl",
                .mlp_down = "mlp.dense_4h_to_h",
                .final_norm = "ln_f"};
  spec.qkv_by_head = true;
  return spec;
}

}  // namespace weft::families
