#include "weft/engine/model/model.h"

#include <gmock/gmock.h>

#include <map>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/engine/model/uploader.h"
#include "weft/tests/support/checkpoint.h"
#include "weft/tests/support/errors.h"
#include "weft/tests/support/safetensors.h"
#include "weft/tests/support/temp_folder.h"

namespace weft::test {
namespace {

// The logit that the head gives token 0 for the input (1), in a model of width 1 without layers,
// and how many tensors it loaded.
std::pair<float, std::size_t> load_tied(const std::map<std::string, float>& tensors) {
  std::string header = R"({"norm.weight": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]})";
  std::vector<float> data{1};
  for (const auto& [name, value] : tensors) {
    header += ", \"" + name + R"(.weight": {"dtype": "F32", "shape": [1, 1], "data_offsets": [)" +
              std::to_string(4 * data.size()) + ", " + std::to_string(4 * data.size() + 4) + "]}";
    data.push_back(value);
  }
  const TempFolder folder;
  folder.write("model.safetensors", safetensors(header + "}", data));
  const ModelSpec spec{
      .vocab_size = 1,
      .width = 1,
      .query_heads = 1,
      .kv_heads = 1,
      .tied_head = true,
      .names = {.prefix = "model.", .token_embedding = "embed", .final_norm = "norm"}};
  const auto device = make_cpu_device({});
  const Model model =
      load_model(spec, *open_safetensors(folder.path()), *device, {.dtype = DType::kF32});

  float one = 1;
  std::vector<float> logits(model.head.outputs());
  model.head.apply({Matrix::dense(&one, DType::kF32, 1, 1)},
                   Matrix::dense(logits.data(), DType::kF32, 1, model.head.outputs()),
                   *device->make_stream(StreamRole::kCompute));
  return {logits[0], model.memory.size()};
}

TEST(Model, ATiedHeadIsLoadedOnceUnlessTheCheckpointHoldsTwoDifferentOnes) {
  const auto [logit, tensors] = load_tied({{"embed", 2}});
  EXPECT_EQ(logit, 2);
  EXPECT_EQ(load_tied({{"lm_head", 3}}), std::pair(3.0F, tensors));
  EXPECT_EQ(load_tied({{"embed", 2}, {"lm_head", 2}}), std::pair(2.0F, tensors));
  EXPECT_EQ(load_tied({{"embed", 2}, {"lm_head", 3}}), std::pair(3.0F, tensors + 1));
}

constexpr int kWidth = 256;
constexpr const char* kLlama = R"("model_type": "llama", "vocab_size": 32, "hidden_size": 256,
  "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 4, )";

// What a dummy model keeps in memory beside its embedding and head, per weight of its layer.
double bits_per_weight(const std::string& config, std::optional<Coding> quantize = {}) {
  const ModelSpec spec = read_model_spec(Checkpoint(config, {}, kLlama).path());
  const auto device = make_cpu_device({});
  const Model model =
      load_model(spec, *make_random_tensors(DType::kBF16), *device, {.quantize = quantize});
  return 8.0 * (device->memory().allocated_bytes - 2 * 32 * kWidth * 2) / (7 * kWidth * kWidth);
}

TEST(Model, WeightsStayQuantizedInMemory) {
  // Norms, frequencies and alignment take less than a tenth of a bit.
  const auto about = [](double bits) {
    return testing::AllOf(testing::Ge(bits), testing::Lt(bits + 0.1));
  };
  const std::string gptq = R"({"quant_method": "gptq", "group_size": 128, "bits": )";
  EXPECT_THAT(bits_per_weight("null"), about(16));
  EXPECT_THAT(bits_per_weight("null", Coding::kUint4), about(4 + 16.0 / 128));
  EXPECT_THAT(bits_per_weight("null", Coding::kFp8), about(8 + 32.0 / kWidth));
  EXPECT_THAT(bits_per_weight(gptq + R"(4, "sym": true})"), about(4 + 16.0 / 128));
  EXPECT_THAT(bits_per_weight(gptq + R"(8, "sym": false})"), about(8 + 32.0 / 128));
  EXPECT_THAT(bits_per_weight(R"({"wbits": 4})"), about(4 + 256.0 / kWidth));
  EXPECT_THAT(bits_per_weight(R"({"quant_method": "fp8", "weight_block_size": [128, 128]})"),
              about(8 + 32.0 / 128));
  EXPECT_THAT(error_of([&] { bits_per_weight(gptq + "4}", Coding::kUint8); }),
              HasSubstr("already quantized, by gptq"));
}

// With its projections fused on disk.
Model load_llama(Device& device, const Tensors& more, const LoadOptions& options = {}) {
  const std::string layer = "model.layers.0.";
  const Tensor gains = Tensor::floats({kWidth}, 1);
  const auto matrix = [](int rows) { return Tensor::floats({rows, kWidth}, 1); };
  const Tensors tensors{{"model.embed_tokens.weight", matrix(32)},
                        {"lm_head.weight", matrix(32)},
                        {"model.norm.weight", gains},
                        {layer + "input_layernorm.weight", gains},
                        {layer + "post_attention_layernorm.weight", gains},
                        {layer + "self_attn.qkv_proj.weight", matrix(3 * kWidth)},
                        {layer + "self_attn.o_proj.weight", matrix(kWidth)},
                        {layer + "mlp.gate_up_proj.weight", matrix(2 * kWidth)},
                        {layer + "mlp.down_proj.weight", matrix(kWidth)}};
  const Checkpoint checkpoint("null", with(tensors, more), kLlama);
  return load_model(read_model_spec(checkpoint.path()), *checkpoint.open(), device, options);
}

TEST(Model, ARankHasTheKvScalesOfItsOwnHeads) {
  const auto device = make_cpu_device({});
  const Model model = load_llama(
      *device,
      {{"model.layers.0.self_attn.k_scale", {"F32", {4, 1, 1}, std::vector{1.F, 2.F, 3.F, 4.F}}}},
      {.rank = {1, 2}, .fp8_cache = true});
  EXPECT_THAT(std::vector(model.kv_scales.at(0).keys, model.kv_scales.at(0).keys + 2),
              testing::ElementsAre(3, 4));
  EXPECT_EQ(model.kv_scales.at(0).values, nullptr);
}

TEST(Model, ABadKvScaleMattersOnlyToAnFp8Cache) {
  const auto device = make_cpu_device({});
  const Tensors bad{{"model.layers.0.self_attn.k_scale", Tensor::floats({1}, -1)}};
  EXPECT_EQ(load_llama(*device, bad).kv_scales.at(0).keys, nullptr);
  EXPECT_THAT(error_of([&] { load_llama(*device, bad, {.fp8_cache = true}); }),
              HasSubstr("self_attn.k_scale"));
}

TEST(Model, QuantizationOutsideTheLinearLayersIsRefusedByItsTensor) {
  const auto device = make_cpu_device({});
  for (const std::string name :
       {"model.embed_tokens.weight_scale", "model.layers.0.mlp.act.scales"}) {
    EXPECT_THAT(error_of([&] { load_llama(*device, {{name, Tensor::floats({1}, 1)}}); }),
                HasSubstr("the tensor " + name + " belongs to"));
  }
}

// Of one GPT-J layer, whose head has a bias.
Model load_gptj(Device& device, const Tensors& more, const std::string& quantization = "null") {
  Tensors tensors{{"wte.weight", Tensor::floats({8, 4}, 1)},
                  {"lm_head.weight", Tensor::floats({8, 4}, 1)},
                  {"lm_head.bias", Tensor::floats({8}, 1)}};
  for (const std::string name : {"ln_f.weight", "ln_f.bias", "h.0.ln_1.weight", "h.0.ln_1.bias",
                                 "h.0.mlp.fc_in.bias", "h.0.mlp.fc_out.bias"}) {
    tensors.emplace(name, Tensor::floats({4}, 1));
  }
  for (const std::string name :
       {"attn.q_proj", "attn.k_proj", "attn.v_proj", "attn.out_proj", "mlp.fc_in", "mlp.fc_out"}) {
    tensors.emplace("h.0." + name + ".weight", Tensor::floats({4, 4}, 1));
  }
  const Checkpoint checkpoint(quantization, with(tensors, more), R"("model_type": "gptj",
    "vocab_size": 8, "n_embd": 4, "n_inner": 4, "n_head": 1, "n_layer": 1, "rotary_dim": 2, )");
  return load_model(read_model_spec(checkpoint.path()), *checkpoint.open(), device, {});
}

TEST(Model, AParallelResidualIsOneStageThatReadsASharedNormOnce) {
  const auto device = make_cpu_device({});
  const Model model = load_gptj(*device, {});
  ASSERT_EQ(model.pipeline.links.size(), 2);
  EXPECT_EQ(model.pipeline.links.front().seam.outputs.size(), 1);
}

TEST(Model, AHeadOfFloatsWithABiasIsTakenThoughTheConfigWouldQuantizeIt) {
  const auto device = make_cpu_device({});
  const std::string config = compressed("int-quantized", "{}", "null", R"("ignore": ["re:h"], )");
  EXPECT_TRUE(load_gptj(*device, {}, config).head.bias().present());
}

TEST(Model, AnActivationScaleThatCannotDivideIsRefusedByItsTensor) {
  const auto device = make_cpu_device({});
  for (const Tensor& scales : {Tensor::floats({4}, 0), Tensor::floats({3}, 1)}) {
    EXPECT_THAT(error_of([&] { load_gptj(*device, {{"h.0.mlp.act.scales", scales}}); }),
                HasSubstr("the tensor h.0.mlp.act.scales"));
  }
}

TEST(Uploader, AMatrixLargerThanItsBuffersArrivesWholeAndPadded) {
  const auto device = make_cpu_device({});
  const auto source = make_random_tensors(DType::kF32);
  const TensorSpec tensor{"w", 1300, 5000};
  const Slice slice{tensor, {{100, 1250}, 1200}, {{8, 4100}, 4112}};
  std::vector<float> expected(1200 * 4112);
  source->open(tensor).read(slice.rows.range, slice.cols.range,
                            {expected.data(), DType::kF32, 1150, 4092, 4112});

  std::vector<Arena> memory;
  Uploader uploader(*device, *source, DType::kF32, memory);
  const Matrix uploaded = uploader.matrix({&slice, 1}, DType::kF32).values;
  uploader.finish();
  ASSERT_EQ(uploaded.bytes(), expected.size() * sizeof(float));
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), static_cast<float*>(uploaded.data)));
}

}  // namespace
}  // namespace weft::test
