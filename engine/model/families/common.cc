#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "weft/engine/model/families/families.h"

namespace weft::families {
namespace {

// Far above any model's, and low enough that nothing sized by them is large.
constexpr int kMostLayers = 4096;
constexpr int kMostHeads = 4096;
constexpr int kLargestHead = 4096;

std::vector<LayerSpec> read_layers(const Config& config, const std::string& key, int head_size) {
  return std::vector(read_count(config, key, kMostLayers),
                     LayerSpec{.attention_scale = 1 / std::sqrt(static_cast<float>(head_size))});
}

// Whether each layer slides, if the config lists them.
std::optional<std::vector<bool>> read_layer_types(const Config& config, const ModelSpec& spec) {
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (!types) return std::nullopt;
  if (types->size() != spec.layers.size()) {
    config.refuse("layer_types", "does not have num_hidden_layers entries");
  }
  std::vector<bool> slides;
  for (const std::string& type : *types) {
    slides.push_back(type == "sliding_attention");
    if (!slides.back() && type != "full_attention") {
      config.refuse("layer_types", "has \"" + type + "\", which is not implemented");
    }
  }
  return slides;
}

int window_of(const Config& config) {
  return config.find<int>("sliding_window") ? config.size("sliding_window") : 0;
}

}  // namespace

ModelSpec llama_like(const Config& given, const std::string& activation_key) {
  const Config config = given.with_defaults(R"({"max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6, "hidden_act": "silu"})");
  ModelSpec spec{.vocab_size = config.size("vocab_size"),
                 .max_positions = config.size("max_position_embeddings"),
                 .width = config.size("hidden_size"),
                 .mlp_width = config.size("intermediate_size"),
                 .query_heads = read_count(config, "num_attention_heads", kMostHeads),
                 .norm_epsilon = read_float(config, "rms_norm_eps"),
                 .activation = read_activation(config, activation_key),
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
  spec.head_size = config.size("head_dim", spec.width / spec.query_heads);
  if (spec.head_size > kLargestHead) config.refuse("head_dim", "is too large");
  if (spec.head_size % 2 != 0) config.refuse("head_dim", "is odd, so it cannot be rotated");
  spec.layers = read_layers(config, "num_hidden_layers", spec.head_size);
  return spec;
}

ModelSpec gpt_like(const Config& config, const GptKeys& keys) {
  const int width = read_count(config, keys.width, Config::kLargestSize / 4);
  const int heads = read_count(config, keys.heads, kMostHeads);
  if (width % heads != 0) config.refuse(keys.heads, "does not divide " + keys.width);
  if (width / heads > kLargestHead) config.refuse(keys.heads, "is too few for " + keys.width);
  return {.vocab_size = config.size("vocab_size"),
          .width = width,
          .mlp_width = 4 * width,
          .query_heads = heads,
          .kv_heads = heads,
          .head_size = width / heads,
          .layers = read_layers(config, keys.layers, width / heads),
          .norm = NormKind::kLayer,
          .norm_epsilon = read_float(config, keys.epsilon),
          .gated_mlp = false,
          .qkv_bias = true,
          .attention_out_bias = true,
          .mlp_bias = true,
          .tied_head = config.get<bool>("tie_word_embeddings", false)};
}

ModelSpec gpt2_like(const Config& given) {
  const Config config =
      given.with_defaults(R"({"layer_norm_epsilon": 1e-5, "activation_function": "gelu_new"})");
  ModelSpec spec = gpt_like(config, {.width = spelling(config, {"hidden_size", "n_embd"}),
                                     .heads = spelling(config, {"num_attention_heads", "n_head"}),
                                     .layers = spelling(config, {"num_hidden_layers", "n_layer"}),
                                     .epsilon = "layer_norm_epsilon"});
  spec.max_positions = config.size(spelling(config, {"max_position_embeddings", "n_positions"}));
  spec.mlp_width = config.size("n_inner", spec.mlp_width);
  spec.activation = read_activation(config, "activation_function");
  return spec;
}

std::string spelling(const Config& config, std::initializer_list<const char*> keys) {
  return *std::find_if(keys.begin(), keys.end() - 1, [&](const char* key) {
    return config.mentions(key) && !config.holds<std::nullptr_t>(key);
  });
}

int read_count(const Config& config, const std::string& key, int most) {
  const int count = config.get<int>(key);
  if (count < 1 || count > most) {
    config.refuse(key, fmt::format("is {}, not from 1 to {}", count, most));
  }
  return count;
}

float read_float(const Config& config, const std::string& key) {
  constexpr double kLeast = 1e-30;
  constexpr double kMost = 1e30;
  const double value = config.positive(key);
  if (value < kLeast || value > kMost) {
    config.refuse(key, fmt::format("is {}, not from {} to {}", value, kLeast, kMost));
  }
  return static_cast<float>(value);
}

Activation read_activation(const Config& config, const std::string& key) {
  using enum Activation;
  static const std::map<std::string, Activation> kByName{{"silu", kSilu},
                                                         {"swish", kSilu},
                                                         {"gelu", kGeluErf},
                                                         {"gelu_python", kGeluErf},
                                                         {"gelu_new", kGeluTanh},
                                                         {"gelu_fast", kGeluTanh},
                                                         {"gelu_accurate", kGeluTanh},
                                                         {"gelu_python_tanh", kGeluTanh},
                                                         {"gelu_pytorch_tanh", kGeluTanh}};
  const auto name = config.get<std::string>(key);
  const auto found = kByName.find(name);
  if (found == kByName.end()) {
    config.refuse(key, "is \"" + name + "\"; Weft implements SiLU, and GELU by erf or tanh");
  }
  return found->second;
}

std::optional<DType> read_dtype(const Config& config) {
  const auto name = config.get<std::string>("dtype", config.get<std::string>("torch_dtype", ""));
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

void read_windows(const Config& config, ModelSpec& spec, const std::function<bool(int)>& slides) {
  const int window = window_of(config);
  const std::optional<std::vector<bool>> listed = read_layer_types(config, spec);
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    if (listed ? (*listed)[i] : slides(i)) spec.layers[i].window = window;
  }
}

void read_window(const Config& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.window = window_of(config);
}

void refuse_other_attention(const Config& config, const ModelSpec& spec) {
  constexpr std::string_view kCausal = "; Weft implements causal attention only";
  if (!config.get<bool>("is_causal", true)) {
    config.refuse("is_causal", fmt::format("is false{}", kCausal));
  }
  if (config.get<bool>("use_bidirectional_attention", false)) {
    config.refuse("use_bidirectional_attention", fmt::format("is true{}", kCausal));
  }
  if (config.section("dual_chunk_attention_config")) {
    config.refuse("dual_chunk_attention_config",
                  "is not implemented\n  remove it, and keep --max-model-len within its chunk_size "
                  "less its local_size");
  }
  const std::optional<Config> overrides = config.section("per_layer_config");
  if (overrides && !overrides->keys().empty()) {
    config.refuse("per_layer_config", "is not implemented");
  }
  const std::optional<std::vector<bool>> listed = read_layer_types(config, spec);
  for (int i = 0; listed && i < std::ssize(spec.layers); ++i) {
    if ((*listed)[i] == (spec.layers[i].window > 0)) continue;
    config.refuse("layer_types", fmt::format("disagrees at layer {} with the windows that this "
                                             "family takes from the other keys",
                                             i));
  }
}

}  // namespace weft::families
