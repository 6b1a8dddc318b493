#include "weft/engine/model/spec.h"

#include "weft/tests/support/errors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::FloatEq;

// Later keys replace earlier ones.
ModelSpec spec_with(const std::string& keys) {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "llama", "vocab_size": 10, "hidden_size": 8,
    "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, )" +
                                  keys + "}");
  return read_model_spec(folder.path());
}

std::vector<int> windows_with(const std::string& keys) {
  std::vector<int> windows;
  for (const LayerSpec& layer : spec_with(keys).layers) windows.push_back(layer.window);
  return windows;
}

TEST(ModelSpec, RopeIsReadFromEitherSpelling) {
  const auto scaled = ElementsAre(FloatEq(1.0F / 4), FloatEq(1.0F / 20 / 4));
  EXPECT_THAT(spec_with(R"("rope_theta": 400, "rope_scaling": {"type": "linear", "factor": 4})")
                  .rotary_frequencies,
              scaled);
  EXPECT_THAT(
      spec_with(R"("rope_parameters": {"rope_theta": 400, "rope_type": "linear", "factor": 4})")
          .rotary_frequencies,
      scaled);
  EXPECT_THAT(spec_with(R"("rope_scaling": null)").rotary_frequencies,
              ElementsAre(1, FloatEq(0.01F)));
}

TEST(ModelSpec, LinearScalingStretchesThePositions) {
  EXPECT_EQ(spec_with(R"("max_position_embeddings": 4096,
                         "rope_scaling": {"type": "linear", "factor": 4})")
                .max_positions,
            16384);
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
      {R"("rope_scaling": {"rope_type": "yarn"})", "rope_scaling.rope_type is \"yarn\""},
      {R"("rope_scaling": {"rope_type": "linear"})", "rope_scaling.factor is missing"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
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
