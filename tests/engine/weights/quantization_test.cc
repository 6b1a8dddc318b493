#include "weft/engine/weights/quantization.h"

#include <cmath>

#include "weft/engine/weights/grouping.h"
#include "weft/engine/weights/kv_scales.h"
#include "weft/tests/support/checkpoint.h"
#include "weft/tests/support/errors.h"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

// The bits of each of these modules, 0 for floats.
std::vector<int> bits_of(const std::string& config, const std::vector<std::string>& modules) {
  const CheckpointFormat format = Checkpoint(config, {}).format();
  std::vector<int> bits;
  for (const std::string& name : modules) {
    const auto layer = format.rule({.name = name, .is_head = name == "lm_head"});
    bits.push_back(layer ? layer->scheme.bits : 0);
  }
  return bits;
}

TEST(Formats, CompressedTensorsPrefersANameToAPatternToAClassAndIgnoresFirst) {
  const std::string config = R"({"quant_method": "compressed-tensors", "format": "mixed-precision",
    "ignore": ["lm_head", "re:.*\\.1\\."], "config_groups": {
      "a": {"targets": ["m.0.down"], "format": "pack-quantized", "weights": {"num_bits": 2}},
      "b": {"targets": ["Linear"], "format": "int-quantized", "weights": {"num_bits": 8}},
      "c": {"targets": ["re:.*down", "re:up"], "format": "pack-quantized",
            "weights": {"num_bits": 4}},
      "d": {"targets": ["LlamaAttention"], "weights": null}}})";
  EXPECT_THAT(bits_of(config, {"m.0.down", "m.2.down", "m.0.up", "m.1.down", "m.11.up", "lm_head"}),
              ElementsAre(2, 4, 8, 0, 8, 0));
}

TEST(Formats, GptqTakesTheFirstOverrideAsWrittenAndAnySkipBeforeThat) {
  const std::string config = R"({"quant_method": "gptq", "bits": 4, "lm_head": true, "dynamic": {
      "+:m\\.0\\.up": {"bits": 8}, "+:.*up": {"bits": 2}, ".*down": {"group_size": 32},
      "-:m\\.1\\.": {}}})";
  EXPECT_THAT(bits_of(config, {"m.0.up", "m.2.up", "m.0.down", "m.1.up", "lm_head"}),
              ElementsAre(8, 2, 4, 0, 4));
  EXPECT_THAT(bits_of(R"({"quant_method": "gptq_marlin", "bits": 3,
                          "modules_in_block_to_quantize": [["q"], ["mlp.up"]]})",
                      {"m.0.q", "m.0.k", "m.0.mlp.up", "lm_head"}),
              ElementsAre(3, 0, 3, 0));
}

TEST(Formats, EachIgnoreListIsReadAsItsOwnLibraryReadsIt) {
  const std::vector<std::string> modules{"m.1.mlp.gate_proj", "m.1.q", "m.10.q", "m.10.k",
                                         "lm_head"};
  EXPECT_THAT(bits_of(R"({"quant_method": "fp8", "ignored_layers": ["m.1.q", "k"]})", modules),
              ElementsAre(8, 0, 8, 8, 0));
  EXPECT_THAT(
      bits_of(R"({"quant_method": "fp8", "modules_to_not_convert": ["m.1", "k"]})", modules),
      ElementsAre(0, 0, 8, 0, 0));
  EXPECT_THAT(
      bits_of(R"({"quant_method": "fp8", "modules_to_not_convert": ["m.1.mlp.gate"]})", modules),
      ElementsAre(8, 8, 8, 8, 0));
  EXPECT_THAT(
      bits_of(R"({"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*.q", "lm_head"]})",
              modules),
      ElementsAre(8, 0, 0, 8, 0));
  EXPECT_THAT(bits_of(R"({"quant_method": "awq", "bits": 4, "group_size": 128,
                          "modules_to_not_convert": ["gate"]})",
                      modules),
              ElementsAre(0, 4, 4, 4, 0));
}

TEST(Formats, AreFoundWhereOlderToolsPutTheirConfig) {
  const auto method_with = [](const char* file, const std::string& text) {
    const Checkpoint checkpoint("null", {});
    checkpoint.write(file, text);
    const CheckpointFormat format = checkpoint.format();
    return format.rule({"m"}) ? format.method : "none";
  };
  EXPECT_EQ(method_with("other.json", "{}"), "none");
  EXPECT_EQ(method_with("quantize_config.json", R"({"bits": 4, "group_size": -1})"), "gptq");
  EXPECT_EQ(
      method_with("quant_config.json", R"({"w_bit": 4, "q_group_size": 64, "version": "GEMM"})"),
      "awq");
  EXPECT_EQ(method_with("quant_config.json", R"({"wbits": 4})"), "squeezellm");
  EXPECT_EQ(method_with("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})"),
            "modelopt");
  EXPECT_EQ(method_with("config.json",
                        R"({"compression_config": )" + compressed("int-quantized", "{}") + "}"),
            "compressed-tensors");
}

TEST(Formats, AConfigWithOnlyAKvSchemeLeavesTheWeightsUnquantized) {
  const std::string cache = R"({"quant_method": "compressed-tensors", "format": "dense",
                                "kv_cache_scheme": {"type": "float", "num_bits": 8})";
  for (const std::string& config :
       {cache + "}", cache + R"(, "config_groups": {}})",
        cache + R"(, "config_groups": {"g": {"targets": ["LlamaAttention"], "weights": null}}})",
        std::string(R"({"quant_algo": null, "kv_cache_quant_algo": "FP8"})")}) {
    const CheckpointFormat format = Checkpoint(config, {}).format();
    EXPECT_EQ(format.method, "") << config;
    EXPECT_FALSE(format.rule({"m"})) << config;
  }
}

TEST(Formats, AnswerToVllmsNamesForThem) {
  EXPECT_TRUE(is_name_of_method("gptq_marlin", "gptq"));
  EXPECT_TRUE(is_name_of_method("marlin", "awq"));
  EXPECT_TRUE(is_name_of_method("fp8", "fp8"));
  EXPECT_FALSE(is_name_of_method("awq", "gptq"));
  EXPECT_FALSE(is_name_of_method("fp8", "compressed-tensors"));
  EXPECT_FALSE(is_name_of_method("gptq", ""));
}

TEST(Formats, ASchemeThatWeftCannotRunIsRefusedByItsKeyWithAWayOut) {
  const auto packed = [](const std::string& weights, const std::string& inputs = "null",
                         const std::string& keys = "") {
    return compressed("pack-quantized", weights, inputs, keys);
  };
  const std::pair<std::string, std::string> cases[] = {
      {R"({"quant_method": "bitsandbytes"})", "quant_method is \"bitsandbytes\""},
      {R"({"quant_method": "mxfp4"})", "quant_method is \"mxfp4\""},
      {R"({"quant_method": "modelopt", "quant_algo": "NVFP4"})", "quant_algo is \"NVFP4\""},
      {R"({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"})", "kv_cache_quant_algo is"},
      {R"({"quant_method": "fp8", "fmt": "e5m2"})", "fmt is \"e5m2\""},
      {R"({"quant_method": "fp8", "activation_scheme": "other"})", "activation_scheme is"},
      {R"({"quant_method": "awq", "bits": 4, "version": "gemv"})", "version is \"gemv\""},
      {R"({"quant_method": "awq", "bits": 4, "backend": "llm-awq"})", "backend is"},
      {R"({"quant_method": "awq", "bits": 3})", "bits is 3"},
      {R"({"quant_method": "gptq", "bits": 5})", "bits is 5"},
      {R"({"quant_method": "gptq", "checkpoint_format": "bitblas"})", "checkpoint_format is"},
      {R"({"quant_method": "gptq", "bits": 4, "pack_dtype": "int16"})", "pack_dtype is"},
      {R"({"quant_method": "gptq", "bits": 4, "rotation": "hadamard"})", "rotation is set"},
      {R"({"quant_method": "gptq", "bits": 4, "dynamic": {"m": {"bits": 6}}})", "m.bits is 6"},
      {R"({"quant_method": "gptq", "is_marlin_format": true, "bits": 8})", "bits is 8"},
      {R"({"quant_method": "marlin", "sym": false})", "sym is false"},
      {R"({"quant_method": "marlin", "group_size": 128, "desc_act": true})", "desc_act is true"},
      {R"({"quant_method": "squeezellm", "wbits": 3})", "wbits is 3"},
      {compressed("nvfp4-pack-quantized", "{}"), "format is \"nvfp4-pack-quantized\""},
      {compressed("marlin-24", "{}"), "format is \"marlin-24\""},
      {compressed("dense", "{}"), "format is \"dense\""},
      {compressed("float-quantized", R"({"type": "float", "num_bits": 4})"), "num_bits is 4"},
      {compressed("float-quantized", R"({"type": "float", "symmetric": false})"), "symmetric is"},
      {packed(R"({"type": "float"})"), "weights.type is float"},
      {packed(R"({"strategy": "tensor_group"})"), "weights.strategy is \"tensor_group\""},
      {packed("{}", R"({"num_bits": 4})"), "input_activations.num_bits is 4"},
      {packed("{}", R"({"strategy": "channel"})"), "input_activations.strategy is"},
      {packed("{}", "null", R"("sparsity_config": {"format": "sparse-24-bitmask"}, )"),
       "sparsity_config.format is"},
      {packed("{}", "null", R"("transform_config": {"config_groups": {}}, )"), "transform_config"},
      {packed("{}", "null", R"("kv_cache_scheme": {"type": "int"}, )"), "kv_cache_scheme.type"},
  };
  for (const auto& [config, cause] : cases) {
    EXPECT_THAT(error_of([&] { bits_of(config, {}); }),
                AllOf(HasSubstr("config.json: quantization_config."), HasSubstr(cause),
                      HasSubstr("\n  try ")));
  }
}

TEST(Formats, AMalformedConfigIsRefusedByItsKey) {
  const auto ignoring = [](const std::string& pattern) {
    return compressed("int-quantized", "{}", "null", R"("ignore": ["re:)" + pattern + "\"], ");
  };
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "quant_method is missing"},
      {R"({"quant_method": "gptq", "bits": 4, "group_size": 0})", "group_size is 0"},
      {R"({"quant_method": "gptq", "checkpoint_format": "gptq", "format": "gptq_v2"})",
       "format contradicts checkpoint_format"},
      {R"({"quant_method": "awq", "bits": 4})", "group_size is missing"},
      {R"({"quant_method": "fp8", "weight_block_size": [128]})", "weight_block_size must be two"},
      {compressed("int-quantized", R"({"strategy": "block", "block_structure": "8"})"),
       "block_structure must be two"},
      {ignoring("(a"), "ignore has the pattern '(a', which fails"},
      {ignoring("(.*)*(.*)*\\\\d{9}"), "which fails: match limit exceeded"},
  };
  for (const auto& [config, cause] : cases) {
    EXPECT_THAT(error_of([&] { bits_of(config, {"model.layers.0.self_attn.q_proj"}); }),
                HasSubstr(cause));
  }
}

// Of 64 outputs and 32 inputs, or as many as 8-bit and 4-bit layers of that size have.
class StoredLayers : public testing::Test {
 protected:
  static std::string refusal(const std::string& config, const Tensors& tensors,
                             const ModuleSpec& module = {"m", 64, 32}) {
    const Checkpoint checkpoint(config, tensors);
    return error_of([&] { read_layer(checkpoint.format(), *checkpoint.open(), module, false); });
  }

  const std::string gptq_ =
      R"({"quant_method": "gptq", "bits": 4, "group_size": 16, "sym": true, "desc_act": true})";
  const Tensors gptq_layer_{{"m.qweight", Tensor::words({4, 64}, 0)},
                            {"m.qzeros", Tensor::words({2, 8}, 0x77777777)},
                            {"m.scales", Tensor::floats({2, 64}, 1)},
                            {"m.g_idx", Tensor::words({32}, 1)},
                            {"m.bias", Tensor::floats({64}, 0)}};
  const std::string int8_ = compressed("int-quantized", R"({"strategy": "channel"})", "{}");
  const Tensors int8_layer_{{"m.weight", Tensor::full("I8", {64, 32}, '\1')},
                            {"m.weight_scale", Tensor::floats({64, 1}, 1)},
                            {"m.weight_zero_point", Tensor::full("I8", {64, 1}, '\0')},
                            {"m.input_scale", Tensor::floats({}, 1)}};
};

TEST_F(StoredLayers, WhatLibrariesSaveWithoutMeaningIsAccepted) {
  EXPECT_EQ(refusal(gptq_, gptq_layer_), "(no error)");
  EXPECT_EQ(refusal(int8_, int8_layer_), "(no error)");
  EXPECT_EQ(refusal(int8_, {{"m.weight", Tensor::floats({64, 32}, 1)}}, {"m", 64, 32, false, true}),
            "(no error)");
}

TEST_F(StoredLayers, AMissingTensorIsNamed) {
  for (const char* name : {"m.qweight", "m.qzeros", "m.scales", "m.g_idx"}) {
    EXPECT_THAT(refusal(gptq_, without(gptq_layer_, name)),
                HasSubstr(std::string(name) + " is missing"));
  }
  for (const char* name : {"m.weight", "m.weight_scale", "m.input_scale"}) {
    EXPECT_THAT(refusal(int8_, without(int8_layer_, name)),
                HasSubstr(std::string(name) + " is missing"));
  }
  EXPECT_THAT(refusal(compressed("int-quantized", R"({"strategy": "channel", "symmetric": false})"),
                      without(int8_layer_, "m.weight_zero_point")),
              HasSubstr("m.weight_zero_point is missing"));
}

TEST_F(StoredLayers, ATensorThatDisagreesWithTheConfigIsNamed) {
  const auto expect = [](const std::string& config, const Tensors& layer, const std::string& name,
                         const Tensor& tensor, const std::string& problem) {
    EXPECT_THAT(refusal(config, with(layer, {{name, tensor}})),
                AllOf(HasSubstr("the tensor " + name + " " + problem), HasSubstr("model again")));
  };
  const auto gptq = [&](const std::string& name, const Tensor& tensor, const std::string& problem) {
    expect(gptq_, gptq_layer_, name, tensor, problem);
  };
  const auto int8 = [&](const std::string& name, const Tensor& tensor, const std::string& problem) {
    expect(int8_, int8_layer_, name, tensor, problem);
  };
  gptq("m.qweight", Tensor::words({8, 64}, 0), "has the shape [8, 64], but the config implies [4,");
  gptq("m.qweight", Tensor("I32", {4, 64}, std::vector<char>(5)), "has 5 bytes");
  gptq("m.scales", Tensor::floats({64, 2}, 1), "has the shape [64, 2]");
  gptq("m.scales", Tensor::floats({2, 64}, NAN), "holds nan");
  gptq("m.scales", Tensor::floats({2, 64}, INFINITY), "holds inf");
  gptq("m.g_idx", Tensor::words({32}, 2), "holds 2, not a number from 0 to 1");
  gptq("m.g_idx", Tensor::words({32}, ~0U), "holds -1");
  gptq("m.qzeros", Tensor::words({2, 8}, 0x88888888), "gives every group the zero point 9");
  gptq("m.bias", Tensor::floats({64}, 1), "is not zero");
  gptq("m.weight", Tensor::floats({64, 32}, 1), "has no place");
  int8("m.weight", Tensor::floats({64, 32}, 1), "is F32, but the config implies I8");
  int8("m.weight", Tensor::full("F8_E5M2", {64, 32}, '\1'), "is F8_E5M2");
  int8("m.weight_scale", Tensor::floats({1}, 1), "has the shape [1]");
  int8("m.weight_scale", Tensor::full("U8", {64, 1}, '\1'), "is U8");
  int8("m.weight_zero_point", Tensor::full("I8", {64, 1}, '\1'), "is not zero");
  int8("m.weight_shape", Tensor::full("I64", {2}, std::int64_t{64}), "is not the shape");
  int8("m.weight_g_idx", Tensor::words({32}, 0), "has no place");
  int8("m.input_scale", Tensor::floats({1}, 0), "holds 0, not a positive scale");
  int8("m.input_zero_point", Tensor::full("I8", {1}, '\1'), "is not zero");
  int8("m.pre_quant_scale", Tensor::floats({32}, 1), "has no place");
}

TEST_F(StoredLayers, AQuantizedLayerThatTheConfigDoesNotCallForIsNamed) {
  EXPECT_THAT(refusal("null", gptq_layer_),
              HasSubstr("m.g_idx belongs to a quantized layer, but there is no quantization"));
  EXPECT_THAT(refusal(compressed("int-quantized", "{}", "{}", R"("ignore": ["m"], )"), int8_layer_),
              HasSubstr("m.input_scale is in a layer that the quantization config leaves"));
  EXPECT_THAT(
      refusal(compressed("int-quantized", R"({"strategy": "channel"})", R"({"dynamic": true})"),
              int8_layer_),
      HasSubstr("m.input_scale has no place"));
}

TEST_F(StoredLayers, ALayoutThatCannotHoldTheLayerIsRefused) {
  EXPECT_THAT(refusal(R"({"quant_method": "marlin", "group_size": -1})", {}, {"m", 48, 32}),
              HasSubstr("m.B cannot hold"));
  EXPECT_THAT(refusal(R"({"format": "int-quantized", "config_groups": {"g": {"targets": ["Conv1D"],
                          "weights": {"strategy": "channel"}}}})",
                      {}, {"m", 32, 32, true}),
              HasSubstr("m.weight_scale is a Conv1D's"));
}

TEST(KvScales, AreReadInEverySpelling) {
  const auto read = [](const Tensors& tensors) {
    return read_kv_scales(*Checkpoint("null", tensors).open(), "a", 2);
  };
  const std::pair<std::string, std::string> spellings[] = {
      {"a.k_scale", "a.v_scale"},
      {"a.k_proj.k_scale", "a.v_proj.v_scale"},
      {"a.k_proj.output_scale", "a.v_proj.output_scale"}};
  for (const auto& [key, value] : spellings) {
    const StoredKvScales scales = read(
        {{key, Tensor::floats({}, 2)}, {value, Tensor("F32", {2, 1, 1}, std::vector{3.F, 4.F})}});
    EXPECT_THAT(scales.keys, ElementsAre(2, 2));
    EXPECT_THAT(scales.values, ElementsAre(3, 4));
  }
  EXPECT_THAT(read({{"a.kv_scale", Tensor::floats({1}, 5)}}).values, ElementsAre(5, 5));
  EXPECT_THAT(read({}).keys, IsEmpty());
  for (const Tensor& bad :
       {Tensor::floats({3}, 1), Tensor::floats({}, 0), Tensor::floats({}, NAN)}) {
    EXPECT_THAT(error_of([&] { read({{"a.v_scale", bad}}); }), HasSubstr("the tensor a.v_scale"));
  }
}

TEST(Grouping, ACutInsideAGroupRepeatsScalesAndOnlyAnOddCutNeedsAnOrder) {
  const StoredLayer layer{.scheme = {.group = 128}};
  const Grouping whole = group_inputs(layer, {{128, 384}});
  EXPECT_EQ(whole.group, 128);
  EXPECT_THAT(whole.sources, ElementsAre(1, 2));

  const Grouping halves = group_inputs(layer, {{192, 384}});
  EXPECT_EQ(halves.group, 64);
  EXPECT_THAT(halves.sources, ElementsAre(1, 2, 2));
  EXPECT_THAT(halves.order, IsEmpty());

  const Grouping odd = group_inputs(layer, {{120, 144}});
  EXPECT_EQ(odd.group, 16);
  EXPECT_THAT(odd.sources, ElementsAre(0, 1));
  EXPECT_EQ(std::ranges::count(odd.order, -1), 8);
}

}  // namespace
}  // namespace weft::test
