#include "weft/engine/model/spec.h"

#include "weft/engine/model/summary.h"
#include "weft/tests/support/configs.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

std::vector<int> windows_with(const std::string& keys) {
  std::vector<int> windows;
  for (const LayerSpec& layer : spec_with(keys).layers) windows.push_back(layer.window);
  return windows;
}

TEST(ModelSpec, WindowsFollowEachFamilysRule) {
  EXPECT_THAT(windows_with(R"("model_type": "mistral")"), ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(windows_with(R"("model_type": "mistral", "sliding_window": null)"),
              ElementsAre(0, 0, 0));
  const std::string qwen = R"("model_type": "qwen2", "sliding_window": 5, "max_window_layers": 2)";
  EXPECT_THAT(windows_with(qwen), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows_with(qwen + R"(, "use_sliding_window": true)"), ElementsAre(0, 0, 5));
  EXPECT_THAT(windows_with(qwen + R"(, "use_sliding_window": true,
                "layer_types": ["sliding_attention", "full_attention", "full_attention"])"),
              ElementsAre(5, 0, 0));
  EXPECT_THAT(windows_with(R"("model_type": "gemma2")"), ElementsAre(4096, 0, 4096));
  EXPECT_THAT(windows_with(R"("model_type": "mixtral")"), ElementsAre(0, 0, 0));
  EXPECT_THAT(windows_with(qwen + R"(, "use_sliding_window": true, "model_type": "qwen3_moe")"),
              ElementsAre(5, 5, 5));
}

TEST(ModelSpec, ATextConfigOfGemma3HasOnlyWhatDiffersFromTheDefaults) {
  const ModelSpec spec = spec_of(R"({"model_type": "gemma3", "torch_dtype": "bfloat16",
    "text_config": {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34,
      "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024}})");
  EXPECT_EQ(std::tuple(spec.vocab_size, spec.query_heads, spec.kv_heads, spec.head_size),
            std::tuple(262208, 8, 4, 256));
  EXPECT_EQ(spec.default_length(), 131072);
  EXPECT_EQ(spec.score_cap + spec.logit_cap, 0);
  EXPECT_TRUE(spec.tied_head);
  const auto middle_frequency = [&](int layer) {
    return spec.ropes.at(spec.layers[layer].rope).frequencies(1)[64];
  };
  EXPECT_EQ(std::pair(spec.layers[4].window, spec.layers[5].window), std::pair(1024, 0));
  EXPECT_THAT(middle_frequency(4), FloatEq(0.01F));
  EXPECT_THAT(middle_frequency(5), FloatEq(0.001F / 8));
}

TEST(ModelSpec, EachFamilyHasItsFormOfGelu) {
  const auto of = [](const std::string& keys) { return spec_with(keys).activation; };
  const std::string gemma = R"("model_type": "gemma", "hidden_act": "gelu")";
  EXPECT_EQ(of(gemma), Activation::kGeluTanh);
  EXPECT_EQ(of(gemma + R"(, "hidden_activation": "gelu")"), Activation::kGeluErf);
  EXPECT_EQ(of(R"("model_type": "gpt_neox", "rotary_pct": 1)"), Activation::kGeluErf);
  EXPECT_EQ(of(R"("model_type": "gptj", "rotary_dim": 2)"), Activation::kGeluTanh);
  EXPECT_EQ(of(R"("model_type": "bloom")"), Activation::kGeluTanh);
}

TEST(ModelSpec, ExpertsAreInTheLayersThatTheConfigLeavesSparse) {
  const auto sparse_with = [](const std::string& keys) {
    std::vector<bool> sparse;
    for (const LayerSpec& layer : spec_with(R"("model_type": "qwen3_moe", )" + keys).layers) {
      sparse.push_back(layer.has_experts);
    }
    return sparse;
  };
  EXPECT_THAT(
      sparse_with(R"("num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [1])"),
      ElementsAre(false, false, false, true));
  EXPECT_THAT(sparse_with(R"("num_experts": 0)"), ElementsAre(false, false, false));
}

TEST(ModelSpec, TheSummaryCountsAllExpertsAndTheDenseLayers) {
  const TempFolder folder;
  folder.write("config.json", config_with(R"("model_type": "qwen3_moe", "mlp_only_layers": [0],
    "num_local_experts": 20, "moe_intermediate_size": 2)"));
  const int rows = 2 * 10 + 3 * 4 * 8 + 3 * 16 + 2 * 20 * (1 + 3 * 2);
  EXPECT_EQ(summarize_model(folder.path()).parameters, 8 * rows);
}

TEST(ModelSpec, AModelThatOverflowsFloat16RunsInBfloat16) {
  EXPECT_EQ(spec_with(R"("model_type": "gemma2", "dtype": "float16")").dtype, DType::kBF16);
}

TEST(ModelSpec, DtypeBeatsTorchDtype) {
  EXPECT_EQ(spec_with(R"("torch_dtype": "float16")").dtype, DType::kF16);
  EXPECT_EQ(spec_with(R"("torch_dtype": "float16", "dtype": "bfloat16")").dtype, DType::kBF16);
}

TEST(ModelSpec, WhatIsWrongOrNotImplementedIsRefusedByName) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("model_type": "mamba")", "model_type is \"mamba\""},
      {R"("architectures": ["LlamaForSequenceClassification"])", "ForSequenceClassification"},
      {R"("quantization_config": {"quant_method": "hqq"})", "quant_method is \"hqq\""},
      {R"("dual_chunk_attention_config": {"chunk_size": 8})", "dual_chunk_attention_config is"},
      {R"("rope_scaling": {"rope_type": null, "type": "sideways"})", "sideways"},
      {R"("is_causal": false)", "is_causal is false"},
      {R"("model_type": "gemma3", "text_config": {"use_bidirectional_attention": true})",
       "text_config.use_bidirectional_attention is true"},
      {R"("model_type": "gemma3")", "text_config is missing"},
      {R"("per_layer_config": {"1": {"hidden_act": "gelu"}})", "per_layer_config"},
      {R"("layer_types": ["full_attention", "chunked_attention", ""])", "chunked_attention"},
      {R"("model_type": "phi3", "sliding_window": 5, "num_hidden_layers": 1,
          "layer_types": ["full_attention"])",
       "layer_types disagrees at layer 0"},
      {R"("model_type": "gemma2", "final_logit_softcapping": 1e300)", "final_logit_softcapping"},
      {R"("model_type": "gemma3_text", "sliding_window_pattern": 0)", "sliding_window_pattern"},
      {R"("model_type": "bloom", "slow_but_exact": true, "pretraining_tp": 4)", "slow_but_exact"},
      {R"("model_type": "bloom", "n_embed": 9)", "num_attention_heads does not divide n_embed"},
      {R"("model_type": "mixtral", "num_local_experts": 1)", "num_experts_per_tok is 2"},
      {R"("model_type": "mixtral", "num_local_experts": 5000)", "num_local_experts is 5000"},
      {R"("model_type": "qwen3_moe", "moe_intermediate_size": 16000000)", "moe_intermediate_size"},
      {R"("model_type": "qwen3_moe", "decoder_sparse_step": 0)", "decoder_sparse_step is 0"},
      {R"("num_hidden_layers": 16000000)", "num_hidden_layers is 16000000"},
      {R"("head_dim": 16000000)", "head_dim is too large"},
      {R"("hidden_act": "relu2")", "hidden_act is \"relu2\""},
      {R"("num_key_value_heads": 3)", "num_key_value_heads does not divide"},
      {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {R"("hidden_size": "8")", "hidden_size must be a whole number"},
      {R"("vocab_size": 4294967306)", "vocab_size must be a whole number"},
      {R"("vocab_size": null)", "vocab_size is missing"},
      {"", "config.json is not valid JSON"},
  };
  for (const auto& [keys, cause] : cases) {
    EXPECT_THAT(error_of([&] { spec_with(keys); }), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace weft::test
