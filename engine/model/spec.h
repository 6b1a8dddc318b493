// A model's architecture as data. A family fills it in from config.json; nothing after that knows
// which family it was.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/weights/quantization.h"
#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/norm.h"

namespace weft {

struct ExpertNames {
  std::string router{};
  std::string list{};  // Followed by the expert's index, and then one of:
  std::string gate{};
  std::string up{};
  std::string down{};
};

// Names of modules, without ".weight". An empty name is a module that the model does not have.
struct ModuleNames {
  std::string prefix;  // Before all names but the head's, unless the checkpoint leaves it out.
  std::string token_embedding;
  std::string position_embedding{};
  std::string layers;  // Followed by the layer's index, and then one of:
  std::string attention_norm;
  // All queries, then all keys, then all values. It is taken if there is no `query` beside it.
  std::string fused_qkv{};
  std::string query{};
  std::string key{};
  std::string value{};
  std::string query_norm{};
  std::string key_norm{};
  std::string attention_out;
  std::string mlp_norm;
  std::string fused_gate_up{};  // Likewise.
  std::string mlp_gate{};
  std::string mlp_up;
  std::string mlp_down;
  ExpertNames experts{};
  std::string final_norm;
  std::string head = "lm_head";
};

struct LayerSpec {
  float attention_scale = 1;
  int window = 0;            // See Attention::window.
  bool has_experts = false;  // In place of the MLP.
};

// Each expert is a gated MLP without biases. See RouteTokens.
struct ExpertSpec {
  int count = 0;
  int per_token = 0;
  int width = 0;
  bool renormalize = true;
};

struct ModelSpec {
  std::string family{};
  std::optional<DType> dtype{};

  int vocab_size = 0;
  int max_positions = 0;
  int width = 0;
  int mlp_width = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::vector<LayerSpec> layers{};
  ExpertSpec experts{};

  NormKind norm = NormKind::kRms;  // Layer norms have a bias.
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;
  std::vector<float> rotary_frequencies{};
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;

  ModuleNames names{};
  bool transposed_weights = false;  // The layers' matrices are stored as [inputs, outputs].
  CheckpointFormat format{};
};

// Reads the folder's config.json. An option that would change results and is not implemented is
// refused by name.
ModelSpec read_model_spec(const std::filesystem::path& folder);

}  // namespace weft
