#include "weft/engine/model/model.h"

#include <gmock/gmock.h>

#include <map>

#include "weft/engine/backend/cpu/cpu_device.h"
#include "weft/engine/model/uploader.h"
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

TEST(Uploader, AMatrixLargerThanItsBuffersArrivesWholeAndPadded) {
  const auto device = make_cpu_device({});
  const auto source = make_random_tensors(DType::kF32);
  const TensorSpec tensor{"w", 1300, 5000};
  const Slice slice{tensor, {{100, 1250}, 1200}, {{8, 4100}, 4112}};
  std::vector<float> expected(1200 * 4112);
  source->read(tensor, slice.rows.range, slice.cols.range,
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
