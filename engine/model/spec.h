// A model's architecture as data. A family fills it in from config.json; nothing after that knows
// which family it was.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/engine/weights/quantization.h"
#include "weft/kernels/core/activation.h"
#include "weft/kernels/core/attention.h"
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
  std::string prefix;  // Before all names but the head's. A checkpoint may have none, or one of:
  std::vector<std::string> other_prefixes{};
  std::string token_embedding;
  std::string position_embedding{};
  std::string embedding_norm{};
  std::string layers;  // Followed by the layer's index, and then one of:
  std::string attention_norm;
  // Queries, keys and values. It is taken if there is no `query` beside it.
  std::string fused_qkv{};
  std::string query{};
  std::string key{};
  std::string value{};
  std::string query_norm{};
  std::string key_norm{};
  std::string attention_out;
  std::string attention_out_norm{};
  std::string mlp_norm;
  std::string fused_gate_up{};  // Likewise.
  std::string mlp_gate{};
  std::string mlp_up;
  std::string mlp_activation{};  // Without a gate, it may hold AWQ's scales.
  std::string mlp_down;
  std::string mlp_out_norm{};
  ExpertNames experts{};
  std::string final_norm;
  std::string head = "lm_head";
  std::string other_head{};  // Taken if only it is stored.
};

// See Rotary.
struct RopeSpec {
  // For sequences of at most `length` tokens.
  std::function<std::vector<float>(int length)> frequencies;
  Rotary::Pairing pairing = Rotary::Pairing::kHalves;
  float magnitude = 1;
};

// How a layer's attention and MLP meet the residual.
enum class Wiring : std::uint8_t {
  kSequential,          // Each reads a norm of it and is added to it, in turn.
  kParallel,            // Both read it as it was before the layer.
  kNormalizedResidual,  // In turn, and each is added to the norm that it read.
};

struct LayerSpec {
  float attention_scale = 1;
  int window = 0;            // See Attention::window.
  int rope = 0;              // Which of the model's, if it has any.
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
  bool overflows_float16 = false;  // Then a float16 checkpoint runs in bfloat16 by default.

  int vocab_size = 0;
  int max_positions = 0;
  std::optional<int> usual_positions{};  // The default length, if that is less.
  int width = 0;
  int mlp_width = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  std::vector<LayerSpec> layers{};
  ExpertSpec experts{};

  Wiring wiring = Wiring::kSequential;
  NormKind norm = NormKind::kRms;  // Layer norms have a bias.
  float norm_epsilon = 0;
  float norm_weight_offset = 0;
  Activation activation = Activation::kSilu;
  bool gated_mlp = true;
  std::vector<RopeSpec> ropes{};
  std::vector<float> alibi_slopes{};  // None, or one for each query head.
  float embedding_scale = 1;          // It is rounded to the dtype, as it was in training.
  float score_cap = 0;                // See Attention::soft_cap.
  float logit_cap = 0;                // Likewise.
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool head_bias = false;
  bool tied_head = false;

  ModuleNames names{};
  bool transposed_weights = false;  // The layers' matrices are stored as [inputs, outputs].
  // The rows of fused_qkv are each head's query, key and value in turn, and not all queries first.
  bool qkv_by_head = false;
  bool has_other_parts = false;  // The checkpoint also holds what Weft does not run.
  CheckpointFormat format{};

  int default_length() const;
  // Of all layers' matrices, counting so many experts in each mixture.
  double layer_weights(int counted_experts) const;
};

// Reads the folder's config.json. An option that would change results and is not implemented is
// refused by name.
ModelSpec read_model_spec(const std::filesystem::path& folder);

}  // namespace weft
